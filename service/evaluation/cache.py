"""Replaying labelled questions through the response cache. A hit is wrong when its answer was for another intent.

Only the scripted model and the scoring see the labels. The cache gets what it gets in service: questions and answers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from service.cache.entries import EntryFilter
from service.cache.responses import ResponseCache
from service.conversation.errors import Misconfigured
from service.conversation.frozen import frozen
from service.conversation.messages import NewMessage, text_of
from service.conversation.options import Options
from service.conversation.replies import Usage
from service.conversation.sessions import Caller, new_id
from service.evaluation.harness import Harness
from service.providers.embedders import Embedder, Vectors
from service.recall.memory import Memory
from service.search.vectors import VectorIndex
from service.storage.sessions import blank_session
from service.turns.requests import TurnRequest

OPENINGS = (
    "",
    "Good question.",
    "Happy to help!",
    "Hello there, and welcome.",
    "I am sorry for the trouble.",
    "Of course, let me look.",
    "Thanks for getting in touch.",
)
BODIES = (
    "Here is what to do about {}.",
    "For {}, open the help centre and pick that topic.",
    "Regarding {}: please follow the steps in the app.",
    "Sure! Our policy on {} applies in your case.",
    "Thanks for asking. This concerns {}, and our team can sort it out.",
)
CLOSINGS = (
    "",
    "Have a great day!",
    "I hope that clears things up.",
    "Let me know if anything else comes up.",
    "Our agents are available around the clock if you need more.",
    "You can reply here at any time.",
)

_OPTIONS = Options.model_validate({"cache": {"mode": "semantic", "scope": "tenant"}, "context": {"strategy": "tail"}})
_EMBEDDED_AT_ONCE = 512


class LabelledQuestion(BaseModel):
    """A row of the data file."""

    question: str = Field(min_length=1)
    intent: str = Field(min_length=1, coerce_numbers_to_str=True)
    answer: str | None = Field(None, min_length=1)


Wording = Callable[[LabelledQuestion, Random], str]


@frozen
class Score:
    questions: int
    hits: int
    wrong: int
    asked_again: int = 0

    @property
    def hit_share(self) -> float:
        return self.hits / self.questions

    @property
    def wrong_share(self) -> float:
        return self.wrong / self.hits if self.hits else 0


class PrecomputedEmbedder(Embedder):
    """The file's questions, embedded once for all replays."""

    def __init__(self, name: str, vectors: dict[str, Vectors]) -> None:
        self.name = name
        self.vectors = vectors

    async def _embed(self, texts: Sequence[str]) -> tuple[NDArray[Any], Usage]:
        return np.stack([self.vectors[text] for text in texts]), Usage()


async def embed_all(
    embedder: Embedder | None, rows: Sequence[LabelledQuestion], advance: Callable[[int], None]
) -> PrecomputedEmbedder:
    if embedder is None:
        raise Misconfigured("The semantic cache needs an embedder. Set LONGTALK_EMBEDDER to openai:NAME or local:NAME.")
    vectors: dict[str, Vectors] = {}
    texts = sorted((row.question for row in rows), key=len)  # A local model pads a batch to its longest text.
    for start in range(0, len(texts), _EMBEDDED_AT_ONCE):
        batch = texts[start : start + _EMBEDDED_AT_ONCE]
        vectors.update(zip(batch, (await embedder.embed(batch))[0], strict=True))
        advance(len(batch))
    return PrecomputedEmbedder(embedder.name, vectors)


def with_boilerplate(topic: str, random: Random) -> str:
    """An answer about the topic, in one of 210 wordings, most of whose words say nothing about the topic."""
    return f"{random.choice(OPENINGS)} {random.choice(BODIES).format(topic)} {random.choice(CLOSINGS)}".strip()


def scripted_answer(row: LabelledQuestion, random: Random) -> str:
    return row.answer or with_boilerplate(row.intent.replace("_", " ").lower(), random)


async def replay(
    harness: Harness,
    embedder: PrecomputedEmbedder,
    rows: Sequence[LabelledQuestion],
    margin: float,
    advance: Callable[[int], None],
    wording: Wording = scripted_answer,
) -> Score:
    """Ask each question as the first turn of a session, in a tenant that starts with an empty cache."""
    base = harness.services
    settings = base.settings.model_copy(update={"cache_margin": margin})
    cache = ResponseCache(settings, base.database, base.models, embedder, base.calls)
    # Without its embedder, or the worker would embed every question again for recall.
    memory = Memory(settings, base.database, None, base.calls)
    services = replace(base, memory=memory, cache=cache, turns=replace(base.turns, cache=cache))
    tenant, random = new_id("replay"), Random(0)
    intents: dict[str, set[str]] = defaultdict(set)
    hits = wrong = 0
    try:
        for row in rows:
            fresh = wording(row, random)
            harness.script.reply = {"role": "assistant", "content": fresh}
            session = await services.sessions.create(blank_session(tenant, harness.model, options=_OPTIONS.layer()))
            request = TurnRequest([NewMessage({"role": "user", "content": row.question})])
            answer = await services.turns.run(Caller(tenant), session.id, request)
            intents[fresh].add(row.intent)
            if answer["cache"]["hit"]:
                hits += 1
                wrong += row.intent not in intents[text_of(answer["message"])]
                await services.worker.drain()
            advance(1)
        tally = await cache.error_rates.tally(tenant)
        await cache.entries.purge(EntryFilter(tenant))
    finally:
        await cache.aclose()
    return Score(len(rows), hits, wrong, tally.agreed + tally.disagreed + tally.undecided)


def by_threshold_alone(embedder: PrecomputedEmbedder, rows: Sequence[LabelledQuestion], threshold: float) -> Score:
    """For comparison: serve the nearest question's answer whenever it is this similar."""
    index = VectorIndex(len(embedder.vectors[rows[0].question]))
    wrong = 0
    for number, row in enumerate(rows):
        vector = embedder.vectors[row.question]
        nearest = index.nearest(vector, 1)
        if len(nearest) and index.vectors(nearest)[0] @ vector >= threshold:
            wrong += rows[nearest[0]].intent != row.intent
        else:
            index.add(np.array([number]), vector[None])
    return Score(len(rows), len(rows) - len(index), wrong)
