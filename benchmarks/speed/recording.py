"""Agent runs as the requests that replay them, and the replies that the scripted provider gives to those."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from statistics import median
from typing import Any

import orjson

from benchmarks.speed.plan import SYSTEM_PROMPT
from benchmarks.speed.provider import MODEL, STEP_TAG
from benchmarks.speed.text import Writer
from service.conversation.messages import Message, calls_of, text_of
from service.evaluation.cost import Transcript
from service.evaluation.rows import read_rows
from service.providers.sendable import parsed_arguments
from service.tokens.openai import openai_counter
from tests.support.model import tool_call

Recorded = tuple[str, list[Message]]
"""A system prompt and the messages after it."""

_RESULT_TOKENS = 400
_COUNTER = openai_counter(MODEL)


@dataclass(frozen=True)
class Step:
    request: bytes
    messages: int
    """How many it stores, with its reply."""
    call_ids: list[str]
    """Of its reply's calls."""


@dataclass(frozen=True)
class Run:
    system: str
    steps: list[Step]


def read_runs(path: Path) -> list[Recorded]:
    rows = read_rows(path, Transcript)
    return [(row.system or SYSTEM_PROMPT, [each.to_new().body for each in row.messages]) for row in rows]


def can_start(recorded: Recorded, budget: int) -> bool:
    """Whether each of its user's messages leaves room for a step. Longtalk refuses to cut those, or to go over."""
    system, messages = recorded
    asked = max((_COUNTER.message(each) for each in messages if each["role"] == "user"), default=0)
    return _COUNTER.text(system) + asked + _RESULT_TOKENS <= budget


def written_run(writer: Writer, steps: int) -> Recorded:
    """One task and its tool loop, in the writer's words."""
    messages: list[Message] = [{"role": "user", "content": writer.text()}]
    for _ in range(steps):
        messages += [
            {"role": "assistant", "content": writer.text(), "tool_calls": [tool_call("run", {"cmd": writer.text(8)})]},
            {"role": "tool", "content": writer.text(_RESULT_TOKENS)},
        ]
        messages[-1]["tool_call_id"] = messages[-2]["tool_calls"][0]["id"]
    return SYSTEM_PROMPT, messages


class Recording:
    """Each request ends with a tag that names its reply: in a result's call id, or after a user's text."""

    def __init__(self, recorded: list[Recorded]) -> None:
        self._replies: list[Message] = []
        everything = [message for _, messages in recorded for message in messages]
        self._tools = _declared(everything)
        # The median run's, since a few huge results, which no prompt holds whole, would skew the mean.
        self._tokens_a_byte = median(sum(map(_COUNTER.message, run)) / len(orjson.dumps(run)) for _, run in recorded)
        self.runs = [Run(system, list(self._steps(messages))) for system, messages in recorded]

    def for_provider(self) -> dict[str, Any]:
        return {"replies": self._replies, "tokens_a_byte": self._tokens_a_byte}

    def _steps(self, messages: list[Message]) -> Iterable[Step]:
        asked: list[Message] = []
        ids: dict[str, str] = {}
        for is_reply, group in groupby(messages, lambda message: message["role"] == "assistant"):
            if not is_reply:
                asked = [_with_id(each, ids) for each in group]
            elif asked:
                *_, reply = group
                place = len(self._replies)
                if asked[-1]["role"] != "tool":
                    asked[-1] = asked[-1] | {"content": f"{text_of(asked[-1])} {STEP_TAG.format(place)}"}
                calls = reply.get("tool_calls") or []
                ids = {call["id"]: f"{STEP_TAG.format(place + 1)}_{at}" for at, call in enumerate(calls)}
                renamed = {"tool_calls": [call | {"id": ids[call["id"]]} for call in calls]} if calls else {}
                self._replies.append(reply | renamed)
                yield Step(orjson.dumps({"messages": asked, "tools": self._tools}), len(asked) + 1, list(ids.values()))


def _with_id(message: Message, ids: dict[str, str]) -> Message:
    return message | {"tool_call_id": ids[message["tool_call_id"]]} if "tool_call_id" in message else message


def _declared(messages: list[Message]) -> list[dict[str, Any]]:
    """A recording has no schemas, so each tool is declared with the arguments that its calls use."""
    arguments: dict[str, dict[str, Any]] = {}
    for message in messages:
        for _, name, given in calls_of(message):
            arguments.setdefault(name, {}).update({key: {"type": "string"} for key in parsed_arguments(given) or ()})
    return [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}}
        for name, properties in arguments.items()
    ]
