"""A stand-in for Anthropic's Messages API, serving a model that always thinks and binds its thinking to the prompt."""

import re
from contextlib import suppress
from itertools import pairwise

import orjson
from anthropic.types import MessageParam
from anthropic.types.beta import BetaThinkingConfigParam
from anthropic.types.message_create_params import MessageCreateParamsNonStreaming, MessageCreateParamsStreaming

from tests.support.hosted.stand_in import EXPIRED, KEY, StandIn, count, digest, pieces, require

_TOKENIZER_RATIO = 1.3
"""Claude's tokenizer is costlier than the one that stands in for it."""
_ID = re.compile(r"[a-zA-Z0-9_-]{1,128}")


class Claude(StandIn):
    path, kind, model = "/messages", "anthropic", "claude-sonnet-5-6"

    def __init__(self):
        super().__init__()
        self.rates = {"fresh": 2, "read": 0.1, "written": 2.5, "output": 10}
        self.listed = [{"id": self.model, "max_input_tokens": 1_000_000, "max_tokens": 128_000}]
        self.overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        self.replayed_thinking = []
        """In the last request, those blocks that were not dropped as stale."""

    def error(self, message):
        return {"type": "error", "error": {"type": "invalid_request_error", "message": message}}

    def read(self, body, headers):
        require(headers.get("x-api-key") == KEY and "authorization" not in headers, "invalid x-api-key")
        require(headers.get("anthropic-version") == "2023-06-01", "anthropic-version: header is required")
        plain = body | {"messages": []}
        if "thinking-binding-controls-2026-08-01" in headers.get("anthropic-beta", ""):
            self.check(plain.pop("thinking"), BetaThinkingConfigParam, "thinking")
        self.check(plain, MessageCreateParamsStreaming if body.get("stream") else MessageCreateParamsNonStreaming)
        require(body["max_tokens"] <= 128_000, f"max_tokens: {body['max_tokens']} > 128000, which is the maximum")
        require(body.get("thinking", {}).get("type", "adaptive") == "adaptive", "thinking.type: is not supported")
        _check_closed(body.get("output_config", {}).get("format", {}).get("schema"))
        for at, message in enumerate(body["messages"]):
            self.check(message, MessageParam, f"messages.{at}")
        _check_order(body["messages"])

        blocks = [("tool", each) for each in body.get("tools", ())] + [
            ("system", each) for each in _blocks(body.get("system"))
        ]
        blocks += [(message["role"], block) for message in body["messages"] for block in _blocks(message["content"])]
        prefixes, markers, key, bound, tokens = [], [], digest(body.get("thinking")), "", 0
        self.replayed_thinking = []
        for role, block in blocks:
            bare = {name: value for name, value in block.items() if name != "cache_control"}
            _check_block(bare)
            if bare.get("type") == "thinking":
                if bare["signature"] != digest(bound, bare["thinking"]):
                    may_drop = body.get("thinking", {}).get("block_binding") == {
                        "prefix_mismatch_behavior": "drop_block"
                    }
                    require(may_drop, "Invalid `signature`. The block is bound to a different conversation.")
                    continue
                self.replayed_thinking.append(bare["thinking"])
            else:
                bound = digest(bound, role, bare)
            key = digest(key, role, bare)
            tokens += 3 + int(_TOKENIZER_RATIO * count(bare.get("text") or orjson.dumps(bare).decode()))
            markers += [len(prefixes)] * ("cache_control" in block)
            prefixes.append((key, tokens))
        require(len(markers) <= 4, f"A maximum of 4 blocks with cache_control may be provided. Found {len(markers)}.")
        return self.charge(prefixes, markers, shortest=512, look_back=19), bound

    def write(self, says, used, bound):
        content, events = [], []

        def add(block, empty, deltas):
            at = {"index": len(content)}
            content.append(block)
            events.append({"type": "content_block_start", **at, "content_block": block | empty})
            events.extend({"type": "content_block_delta", **at, "delta": delta} for delta in deltas)
            events.append({"type": "content_block_stop", **at})

        if says.thinking:
            signed = {"signature": digest(bound, says.thinking)}
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(says.thinking)]
            block = {"type": "thinking", "thinking": says.thinking, **signed}
            add(block, {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", **signed}])
        if says.text:
            deltas = [{"type": "text_delta", "text": piece} for piece in says.deltas or pieces(says.text)]
            add({"type": "text", "text": says.text}, {"text": ""}, deltas)
        for name, arguments in says.calls:
            block = {"type": "tool_use", "id": f"toolu_{digest(bound, len(content))}", "name": name, "input": {}}
            with suppress(ValueError):
                block["input"] = orjson.loads(arguments)
            add(
                block, {"input": {}}, [{"type": "input_json_delta", "partial_json": each} for each in pieces(arguments)]
            )
        stop = {"stop_reason": "max_tokens" if says.is_cut else "tool_use" if says.calls else "end_turn"}
        output = {"output_tokens": used["output"]}
        usage = {"input_tokens": used["fresh"], "output_tokens": 1}
        usage |= {"cache_read_input_tokens": used["read"], "cache_creation_input_tokens": used["written"]}
        head = {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": self.model,
            "content": [],
            "usage": usage,
        }
        return head | stop | {"content": content, "usage": usage | output}, [
            {"type": "message_start", "message": head},
            {"type": "ping"},
            *events,
            {"type": "message_delta", "delta": stop, "usage": output},
            {"type": "message_stop"},
        ]


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def _check_order(messages):
    require(messages and messages[0]["role"] == "user", "messages: the first message must use the user role")
    require(messages[-1]["role"] == "user", "This model does not support assistant message prefill.")
    ids = []
    for earlier, message in pairwise([{"content": []}, *messages]):
        blocks = _blocks(message["content"])
        require(blocks, "messages: all messages must have non-empty content")
        calls = [block["id"] for block in _blocks(earlier["content"]) if block["type"] == "tool_use"]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        leading = all(block["type"] == "tool_result" for block in blocks[: len(results)])
        require(sorted(calls) == sorted(results) and leading, "`tool_use` ids need `tool_result` blocks straight after")
        ids += calls
    require(len(ids) == len(set(ids)), "messages: `tool_use` ids must be unique")


def _check_block(block):
    match block:
        case {"type": "text", "text": text}:
            require(text.strip(), "messages: text content blocks must contain non-whitespace text")
        case {"type": "tool_use"}:
            require(
                _ID.fullmatch(block["id"]) and _ID.fullmatch(block["name"]), "tool_use: String should match pattern"
            )
        case {"type": "image", "source": source}:
            require(source.get("url") != EXPIRED, "Unable to download the file. Please verify the URL and try again.")
        case {"type": "tool_result", "content": list(inner)}:
            for each in inner:
                _check_block(each)


def _check_closed(schema):
    if isinstance(schema, dict):
        is_open = schema.get("type") == "object" and schema.get("additionalProperties") is not False
        require(not is_open, "output_config.format.schema: 'additionalProperties' must be explicitly set to false")
        require("minimum" not in schema, "output_config.format.schema: property 'minimum' is not supported")
        for each in schema.values():
            _check_closed(each)
