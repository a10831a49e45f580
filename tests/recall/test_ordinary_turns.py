"""A guard on recall's quality: the tuning half of the model-written ordinary turns, under a small budget."""

import random

from benchmarks.ordinary_turns import conversations, read_cases
from service.app import open_services
from service.conversation.settings import Settings
from service.evaluation.harness import open_harness
from service.evaluation.recall import Conversation, Trial, score_conversation
from tests.recall.chats import filler

TOPICS = ["glaciers", "opera", "chess openings", "comets", "tides", "sonnets", "volcanoes", "beekeeping"]
ASKING = ["Can you explain {} to me?", "I'm curious about {}. Where should I start?", "Tell me more about {}, please."]


def other_talk():
    pick = random.Random(0).choice
    asked = [pick(ASKING).format(f"{pick(TOPICS)} and {pick(TOPICS)}") for _ in range(50)]
    return [
        {"role": role, "content": content}
        for seed, question in enumerate(asked)
        for role, content in (("user", question), ("assistant", " ".join(filler(4, seed))))
    ]


async def test_nearly_all_ordinary_turns_get_the_message_that_they_need(tmp_path):
    trial = Trial("memory", "max_prompt_tokens", 1500)
    async with open_harness(Settings(data_dir=tmp_path), open_services, "gpt-4o-mini") as harness:
        for row in conversations(read_cases("tuning"), [other_talk()]):
            await score_conversation(harness, Conversation.model_validate(row), [trial], lambda: None)
    assert len(trial.answered) > 100
    assert trial.score() >= 0.95
    assert min(trial.score(each.kind) for each in trial.answered) >= 0.75
