"""The adapter for Anthropic's Messages API."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import orjson

from service.conversation.jsontext import loads
from service.conversation.replies import Chunk, Usage
from service.providers.adapters.anthropic_messages import anthropic_prompt
from service.providers.adapters.anthropic_schemas import strict_schema
from service.providers.adapters.history import ANTHROPIC_FORMAT, position
from service.providers.adapters.passthrough import passed_through
from service.providers.adapters.protocol import Request
from service.providers.adapters.reader import ReplyReader, expect, new_call_id, tokens_in
from service.providers.parts import text_part

_VERSION = "2023-06-01"
_BINDING_BETA = "thinking-binding-controls-2026-08-01"
# A thinking block is bound to all that stood before it, which a fold, recall or background changes.
_DROP_STALE = {"block_binding": {"prefix_mismatch_behavior": "drop_block"}}
_EFFORTS = {"none": "low", "minimal": "low"}
_BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 32_768, "max": 32_768}
"""Tokens of thinking for each `reasoning_effort`, on models that take a budget. The API's least is 1,024."""
_MOST_STRICT_TOOLS = 20
_ONLY_JSON = "Reply with one JSON object and nothing else."
_CUSTOM_INPUT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_CHOICES = {"auto": "auto", "required": "any", "none": "none"}
_TRANSLATED = frozenset(
    {
        *("tools", "tool_choice", "parallel_tool_calls", "response_format", "stop", "reasoning_effort"),
        *("user", "safety_identifier", "logprobs", "top_logprobs", "verbosity", "reasoning_summary", "service_tier"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention", "cache_control", "moderation"),
    }
)
_REFUSED = frozenset({"system", "container", "mcp_servers"})  # Uncounted text, or state under the operator's key.


def anthropic_headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": _VERSION, "x-api-key": key or "none"}


class AnthropicAdapter:
    def path(self, base_url: str) -> str:
        return "/messages" if base_url.endswith("/v1") else "/v1/messages"  # Its SDKs take a base URL without /v1.

    def headers(self, key: str | None, body: Mapping[str, Any]) -> Mapping[str, str]:
        is_bound = isinstance(thinking := body.get("thinking"), dict) and "block_binding" in thinking
        return anthropic_headers(key) | ({"anthropic-beta": _BINDING_BETA} if is_bound else {})

    def body(self, request: Request) -> dict[str, Any]:
        params = request.params
        system, messages = anthropic_prompt(request.messages)
        if not messages or messages[-1]["role"] == "assistant":  # It would be taken as the reply's start, or refused.
            messages.append({"role": "user", "content": [text_part("Continue.")]})
        body = passed_through(params, _TRANSLATED, _REFUSED) if params else {}
        body |= {"model": request.model, "max_tokens": request.cap, "messages": messages}
        if tools := params.get("tools"):
            body |= _tools(tools, params.get("tool_choice"), params.get("parallel_tool_calls"))
        match params.get("response_format"):
            case {"json_schema": {"schema": dict(schema)}}:
                body["output_config"] = {"format": {"type": "json_schema", "schema": strict_schema(schema)}}
            case {"type": "json_object" | "json_schema"}:
                system.append(text_part(_ONLY_JSON))
        if stop := params.get("stop"):
            stops = stop if isinstance(stop, list) else [stop]
            body["stop_sequences"] = [each for each in stops if str(each).strip()]  # It refuses blank ones.
        if system:
            body["system"] = system
        if request.stream:
            body["stream"] = True
        _add_thinking(body, request)
        _fit_sampling(body)
        return body

    def reader(self, params: Mapping[str, Any]) -> ReplyReader:
        tools = params.get("tools") or ()
        return AnthropicReader({name for tool in tools if (name := _custom_name(tool))})


def _custom_name(tool: Any) -> str | None:
    match tool:
        case {"type": "custom", "custom": {"name": str(name)}}:
            return name
    return None


def _tools(tools: list[Any], choice: Any, parallel: Any) -> dict[str, Any]:
    chosen: dict[str, Any] = {"type": "auto"}
    match choice:
        case str():
            chosen = {"type": _CHOICES.get(choice, choice)}
        case {"function": {"name": name}} | {"custom": {"name": name}}:
            chosen = {"type": "tool", "name": name}
        case {"allowed_tools": {"mode": str(mode), "tools": list(allowed)}}:
            names = [_tool(each, may_be_strict=False).get("name") for each in allowed]
            tools = [each for each in tools if _tool(each, may_be_strict=False).get("name") in names]
            chosen = {"type": _CHOICES.get(mode, mode)}
        case dict():
            chosen = choice
    if parallel is False and chosen.get("type") != "none":
        chosen = chosen | {"disable_parallel_tool_use": True}
    fields: dict[str, Any] = {"tools": [_tool(each, may_be_strict=len(tools) <= _MOST_STRICT_TOOLS) for each in tools]}
    return fields if chosen == {"type": "auto"} else fields | {"tool_choice": chosen}


def _tool(tool: Any, *, may_be_strict: bool) -> Any:
    match tool:
        case {"function": dict(given)}:
            parameters = given.get("parameters")
            schema = {"type": "object", **parameters} if isinstance(parameters, dict) else {"type": "object"}
        case {"custom": dict(given)}:
            schema = _CUSTOM_INPUT
        case _:
            return tool if isinstance(tool, dict) else {}
    made = {"name": given.get("name"), "input_schema": schema}
    if description := given.get("description"):
        made["description"] = description
    return (
        made | {"input_schema": strict_schema(schema), "strict": True}
        if may_be_strict and given.get("strict")
        else made
    )


def _add_thinking(body: dict[str, Any], request: Request) -> None:
    """The same on every turn of a session, since a change here empties the prefix cache."""
    style, effort = request.profile.thinking, str(request.params.get("reasoning_effort") or "")
    if isinstance(own := body.get("thinking"), dict):
        if style == "always" and own.get("type") == "adaptive":
            body["thinking"] = _DROP_STALE | own
    elif style == "always":
        body["thinking"] = {"type": "adaptive", "display": "summarized", **_DROP_STALE}
    elif effort in ("", "none"):
        return
    elif style == "adaptive":
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
    elif body.get("tool_choice", {}).get("type") not in ("any", "tool"):  # A forced call cannot follow thinking.
        budget = min(_BUDGETS.get(effort, _BUDGETS["medium"]), body["max_tokens"] // 2)
        if budget >= _BUDGETS["minimal"]:
            body["thinking"] = {"type": "enabled", "budget_tokens": budget}
    if effort and style != "budget":
        config = body.get("output_config")
        body["output_config"] = (config if isinstance(config, dict) else {}) | {"effort": _EFFORTS.get(effort, effort)}


def _fit_sampling(body: dict[str, Any]) -> None:
    """It takes none while it thinks, never two kinds together, and a temperature of at most 1."""
    if isinstance(thinking := body.get("thinking"), dict) and thinking.get("type") in ("enabled", "adaptive"):
        for name in ("temperature", "top_p", "top_k"):
            body.pop(name, None)
    elif isinstance(temperature := body.get("temperature"), int | float):
        body["temperature"] = min(temperature, 1)
        body.pop("top_p", None)


class AnthropicReader(ReplyReader):
    def __init__(self, custom_tools: set[str]) -> None:
        super().__init__()
        self._custom_tools = custom_tools
        self._figures: dict[str, Any] = {}
        self._text_length = self._calls = 0
        self._has_thought = False
        self._block: dict[str, Any] = {}
        self._pieces: list[str] = []
        """The open block's thinking, or its call's arguments."""

    def _answer(self, answer: dict[str, Any]) -> list[Chunk]:
        chunks = [chunk for block in answer["content"] for chunk in (self._open(block), self._close()) if chunk]
        return [*chunks, self._end(answer.get("stop_reason") or "end_turn", answer.get("usage"))]

    def _event(self, event: dict[str, Any]) -> Chunk | None:
        match event["type"]:
            case "content_block_delta":
                return self._delta(event["delta"])
            case "content_block_start":
                return self._open(event["content_block"])
            case "content_block_stop":
                return self._close()
            case "message_start":
                # The prompt is billed from here on, at prices that only these figures show.
                if usage := self._read_usage(event["message"].get("usage")):
                    self.usage = replace(usage, completion_tokens=0, estimated=True)
                    return Chunk({}, usage=self.usage)
            case "message_delta":
                return self._end(event["delta"].get("stop_reason"), event.get("usage"))
            case "message_stop":
                self.done = True
        return None

    def _open(self, block: dict[str, Any]) -> Chunk | None:
        self._block, self._pieces = block, []
        match block["type"]:
            case "text" if block.get("text"):
                return self._delta({"type": "text_delta", "text": block["text"]})
            case "thinking" if block.get("thinking"):
                return self._delta({"type": "thinking_delta", "thinking": block["thinking"]})
            case "tool_use":
                self._calls += 1
                name = expect(block["name"], str)
                kind, field = ("custom", "input") if name in self._custom_tools else ("function", "arguments")
                call_id = expect(block.get("id") or new_call_id(), str)
                return self._call({"id": call_id, "type": kind, kind: {"name": name, field: ""}})
        return None

    def _delta(self, delta: dict[str, Any]) -> Chunk | None:
        match delta["type"]:
            case "text_delta":
                text = expect(delta["text"], str)
                self._text_length += len(text)
                return Chunk({"content": text})
            case "thinking_delta":
                gap = "\n\n" if self._has_thought and not self._pieces else ""
                self._pieces.append(delta["thinking"])
                self._has_thought = True
                return Chunk({"reasoning_content": gap + delta["thinking"]})
            case "signature_delta":
                self._block["signature"] = self._block.get("signature", "") + delta["signature"]
            case "input_json_delta" if self._block["type"] == "tool_use" and delta["partial_json"]:
                self._pieces.append(expect(delta["partial_json"], str))
                if self._block["name"] not in self._custom_tools:
                    return self._call({"function": {"arguments": delta["partial_json"]}})
        return None

    def _close(self) -> Chunk | None:
        block, text = self._block, "".join(self._pieces)
        match block["type"]:
            case "tool_use" if block["name"] in self._custom_tools:
                with suppress(ValueError):  # Cut by the cap.
                    text = str((loads(text.encode()) if text else block["input"]).get("input", ""))
                return self._call({"custom": {"input": text}})
            case "tool_use" if not text:
                return self._call({"function": {"arguments": orjson.dumps(block.get("input") or {}).decode()}})
            case "thinking" if block.get("signature"):
                detail = {"type": "reasoning.text", "text": text, "signature": expect(block["signature"], str)}
            case "redacted_thinking":
                detail = {"type": "reasoning.encrypted", "data": expect(block["data"], str)}
            case _:
                return None
        placed = {**detail, "format": ANTHROPIC_FORMAT, **position(self._text_length, self._calls)}
        return Chunk({"reasoning_details": [placed]})

    def _call(self, fragment: dict[str, Any]) -> Chunk:
        return Chunk({"tool_calls": [{"index": self._calls - 1, **fragment}]})

    def _end(self, reason: Any, usage: Any) -> Chunk:
        self.usage = self._read_usage(usage) or self.usage
        return Chunk({}, None, self._finish(reason) if reason else None, self.usage)

    def _read_usage(self, given: Any) -> Usage | None:
        """Figures are cumulative, and a later event may leave some out."""
        figures = self._figures = self._figures | {name: value for name, value in (given or {}).items() if value}
        read, written = tokens_in(figures, "cache_read_input_tokens"), tokens_in(figures, "cache_creation_input_tokens")
        if not (prompt := tokens_in(figures, "input_tokens") + read + written):
            return None
        thinking = tokens_in(figures.get("output_tokens_details"), "thinking_tokens")
        return Usage(prompt, tokens_in(figures, "output_tokens"), read, thinking, cache_write_tokens=written)
