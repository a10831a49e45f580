"""A reply, put together from its chunks."""

from dataclasses import replace
from typing import Any

from service.conversation.messages import Message, makes_calls
from service.conversation.reasoning import without_reasoning
from service.conversation.replies import Call, Chunk, Reply, Usage
from service.providers.adapters.reader import new_call_id
from service.tokens.counter import TokenCounter

# Providers that send these in every fragment mean them once. All other text is joined.
_WHOLE_FIELDS = frozenset({"role", "id", "type", "name", "format", "phase"})


class _Pieces(list[str]):
    """Text that is joined once, at the end."""


class ReplyAssembler:
    def __init__(self) -> None:
        self._content: list[str] = []
        self._fields: dict[str, Any] = {}
        self._calls: dict[int, dict[str, Any]] = {}
        self._logprobs: list[dict[str, Any]] = []
        self._finish_reason: str | None = None
        self._usage: Usage | None = None

    def add(self, chunks: list[Chunk]) -> None:
        for chunk in chunks:
            for field, value in chunk.delta.items():
                if field == "content":
                    self._content.append(value or "")
                elif field == "tool_calls":
                    for fragment in value or ():
                        _extend(self._calls.setdefault(fragment.get("index", 0), {}), fragment)
                elif field != "role":
                    _extend(self._fields, {field: value})
            if chunk.logprobs:
                self._logprobs += chunk.logprobs
            self._finish_reason = chunk.finish_reason or self._finish_reason
            self._usage = chunk.usage or self._usage

    def reply(self, call: Call, counter: TokenCounter, finish_reason: str | None = None) -> Reply:
        """Pass `finish_reason` where Longtalk cut the stream: its tool calls may be unfinished, so they are dropped."""
        fields = {field: value for field, value in _joined(self._fields).items() if value != ""}
        message: Message = {"role": "assistant", "content": "".join(self._content), **fields}
        if self._calls:
            message["tool_calls"] = [_tool_call(self._calls[index]) for index in sorted(self._calls)]
        if "function_call" in message:
            message["function_call"] = _function(message["function_call"])
        usage = self._usage or Usage(call.prompt_tokens, estimated=True)
        if usage.estimated:
            usage = replace(usage, completion_tokens=_written_tokens(message, counter))
        if finish_reason:
            message.pop("tool_calls", None)
            message.pop("function_call", None)
        if not message["content"] and message.keys() & {"tool_calls", "function_call", "refusal"}:
            message["content"] = None
        return Reply(message, finish_reason or self._finish_reason or "stop", usage, self._logprobs or None)


def has_cut_call(reply: Reply) -> bool:
    """Whether the reply was cut while it wrote a tool call, whose arguments must then not be trusted."""
    return reply.finish_reason in ("length", "content_filter") and makes_calls(reply.message)


def says_something(chunk: Chunk) -> bool:
    return any(value for key, value in chunk.delta.items() if key != "role")


def joined_details(fragments: list[Any]) -> list[Any]:
    """Whole `reasoning_details`, from a stream that sends one block as many entries with the same type and index."""
    blocks: list[dict[str, Any]] = []
    for fragment in fragments:
        last = blocks[-1] if blocks else None
        if (
            last is None
            or any(last.get("signature", ()))
            or "data" in fragment
            or _block_of(last) != _block_of(fragment)
        ):
            blocks.append(last := {})
        _extend(last, fragment)
    return [_joined(block) for block in blocks]


def _block_of(fragment: dict[str, Any]) -> tuple[Any, Any]:
    return fragment.get("type"), fragment.get("index")


def _extend(whole: dict[str, Any], fragment: dict[str, Any]) -> None:
    for field, value in fragment.items():
        held = whole.get(field)
        if isinstance(value, str) and field not in _WHOLE_FIELDS:
            if not isinstance(held, _Pieces):
                held = whole[field] = _Pieces()
            held.append(value)
        elif isinstance(value, dict):
            if not isinstance(held, dict):
                held = whole[field] = {}
            _extend(held, value)
        elif isinstance(value, list):
            if type(held) is not list:
                held = whole[field] = []
            held += value
        elif value is not None and value != "":
            whole[field] = value


def _joined(value: Any) -> Any:
    if isinstance(value, _Pieces):
        return "".join(value)
    return {field: _joined(each) for field, each in value.items()} if isinstance(value, dict) else value


def _tool_call(fragments: dict[str, Any]) -> dict[str, Any]:
    call: dict[str, Any] = {"id": new_call_id(), "type": "function"} | _joined(fragments)
    call.pop("index", None)
    if call["type"] == "function":
        call["function"] = _function(call.get("function") or {})
    return call


def _function(function: dict[str, Any]) -> dict[str, Any]:
    return {"name": "", **function, "arguments": function.get("arguments") or "{}"}


def _written_tokens(message: Message, counter: TokenCounter) -> int:
    visible = without_reasoning(message)
    thought = message.get("reasoning_content") or message.get("reasoning")
    framing = counter.message({"role": "assistant", "content": ""})
    return max(counter.message(visible) - framing, 0) + (counter.text(thought) if isinstance(thought, str) else 0)
