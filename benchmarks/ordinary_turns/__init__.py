"""Ordinary turns that need an earlier message, in 13 languages. They are model-written and model-labelled.

Each line of `tuning.jsonl` and `held-out.jsonl` is a case: `earlier` messages, the last of which the `turn` needs
whole, and any `leading` turns just before it. The set was written and split before recall was tuned. Tune on the first
half only, and do not read the failures of the second.
"""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from service.conversation.messages import Message

Half = Literal["tuning", "held-out"]
Case = dict[str, Any]

_FOLDER = Path(__file__).parent
_BRIEF_REPLY: Message = {"role": "assistant", "content": "OK."}


def read_cases(half: Half) -> list[Case]:
    return [json.loads(line) for line in (_FOLDER / f"{half}.jsonl").read_text("utf-8").splitlines()]


def conversations(cases: Sequence[Case], backgrounds: Sequence[Sequence[Message]]) -> list[dict[str, Any]]:
    """Rows for `longtalk eval recall`: each language's cases, scattered over the first two thirds of other talk.

    A case with leading turns, or with a text that another case pastes too, gets a conversation of its own.
    """
    groups: dict[tuple[str, int], list[Case]] = {}
    for number, case in enumerate(cases):
        is_apart = "leading" in case or any("pasted" in each for each in case["earlier"])
        groups.setdefault((case["language"], number if is_apart else -1), []).append(case)
    return [
        _conversation(group, backgrounds[number % len(backgrounds)], random.Random(number))
        for number, group in enumerate(groups.values())
    ]


def _conversation(cases: Sequence[Case], background: Sequence[Message], chance: random.Random) -> dict[str, Any]:
    openings = [at for at, message in enumerate(background[: len(background) * 2 // 3]) if message["role"] == "user"]
    inserted: dict[int, list[Message]] = {}
    for case in cases:
        exchanges = _exchanges(case["earlier"])
        for at, exchange in zip(sorted(chance.sample(openings, len(exchanges))), exchanges, strict=True):
            inserted.setdefault(at, []).extend(exchange)
    messages: list[Message] = []
    for at, message in enumerate(background):
        moment = {key: message[key] for key in message.keys() & {"created_at"}}
        messages += [*(each | moment for each in inserted.get(at, ())), message]
    for text in cases[0].get("leading", ()):
        messages += [{"role": "user", "content": text} | moment, _BRIEF_REPLY | moment]
    questions = [
        {"question": case["turn"], "kind": case["kind"], "evidence": [_text(case["earlier"][-1])]} for case in cases
    ]
    return {"messages": messages, "questions": questions}


def _exchanges(earlier: Sequence[dict[str, str]]) -> list[list[Message]]:
    exchanges: list[list[Message]] = []
    for each in earlier:
        if each["role"] == "user":
            exchanges.append([{"role": "user", "content": _text(each)}, _BRIEF_REPLY])
        elif "call" in each:
            call = {"id": "call_1", "type": "function", "function": {"name": each["call"], "arguments": each["text"]}}
            exchanges[-1][1:1] = [
                {"role": "assistant", "content": None, "tool_calls": [call]},
                {"role": "tool", "tool_call_id": "call_1", "content": "done"},
            ]
        else:
            exchanges[-1][1] = {"role": "assistant", "content": _text(each)}
    return exchanges


def _text(message: dict[str, str]) -> str:
    pasted = (_FOLDER / "pasted" / f"{message['pasted']}.txt").read_text("utf-8") if "pasted" in message else ""
    return message["text"] + pasted.rstrip()
