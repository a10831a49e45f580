"""ShareGPT's `from` and `value`, with tool calls as LLaMA-Factory writes them."""

from collections.abc import Iterator
from typing import Any

import orjson

from service.conversation.jsontext import loads
from service.transcripts.records import BadLine, Fields
from service.transcripts.source import quoted
from service.transcripts.spool import Spool


class ShareGpt:
    """Converts one conversation's entries. The format has no call ids, so results answer the calls in order."""

    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._calls = 0
        self._unanswered: list[str] = []

    def messages(self, line: int, entry: Fields) -> Iterator[Fields]:
        speaker, value = str(entry["from"]).strip().lower(), entry.get("value")
        if not isinstance(value, str):
            raise BadLine(line, "`value` must be text")
        kept = {key: entry[key] for key in ("name", "created_at") if key in entry}
        for key in entry.keys() - {"from", "value", *kept}:
            self._spool.leave_out(f"the field {quoted(key)} of a message")
        if speaker == "function_call":
            calls = [self._call(line, call) for call in _listed(line, value)]
            self._unanswered = [call["id"] for call in calls]
            yield kept | {"role": "assistant", "content": None, "tool_calls": calls}
        elif speaker in ("observation", "tool") and self._unanswered:
            yield kept | {"role": "tool", "content": value, "tool_call_id": self._unanswered.pop(0)}
        elif speaker in ("observation", "tool"):
            yield {"role": "function", "content": value, "name": "tool"} | kept
        else:
            yield kept | {"role": entry["from"], "content": value}

    def _call(self, line: int, call: Any) -> Fields:
        if not isinstance(call, dict) or "name" not in call:
            raise BadLine(line, "a function_call needs a `name`")
        self._calls += 1
        arguments = call.get("arguments", {})
        try:
            written = arguments if isinstance(arguments, str) else orjson.dumps(arguments).decode()
        except orjson.JSONEncodeError:
            raise BadLine(line, "a function_call's `arguments` nest too deep") from None
        return {
            "id": f"call_{self._calls}",
            "type": "function",
            "function": {"name": call["name"], "arguments": written},
        }


def _listed(line: int, value: str) -> list[Any]:
    try:
        calls = loads(value.encode())
    except orjson.JSONDecodeError:
        raise BadLine(line, "a function_call's `value` must hold JSON, with `name` and `arguments`") from None
    return calls if isinstance(calls, list) else [calls]
