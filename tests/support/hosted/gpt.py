"""A stand-in for OpenAI's Responses API, serving a GPT-6 model."""

import re

import orjson
from openai.types.responses import ResponseInputItemParam
from openai.types.responses.response_create_params import (
    ResponseCreateParamsNonStreaming,
    ResponseCreateParamsStreaming,
)

from tests.support.hosted.stand_in import EXPIRED, KEY, StandIn, count, digest, pieces, require

_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")


class Gpt(StandIn):
    path, kind, model = "/responses", "openai", "gpt-6-luna"

    def __init__(self):
        super().__init__()
        self.rates = {"fresh": 0.1, "read": 0.01, "written": 0.125, "output": 0.5}
        self.overloaded = {"type": "error", "code": "server_error", "message": "Overloaded", "sequence_number": 9}
        self.replayed_thinking = []
        self._thoughts = {}

    def error(self, message):
        return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": None}}

    def read(self, body, headers):
        require(headers.get("authorization") == f"Bearer {KEY}", "Incorrect API key provided.")
        shape = ResponseCreateParamsStreaming if body.get("stream") else ResponseCreateParamsNonStreaming
        self.check(body | {"input": []}, shape)
        assert body["store"] is False, "OpenAI would keep this response, out of the reach of erasing."
        if body.get("reasoning", {}).get("effort") != "none":
            require("temperature" not in body, "Unsupported parameter: 'temperature' is not supported with this model.")
        require(body.get("reasoning", {}).get("effort") != "minimal", "Unsupported value: 'reasoning.effort'.")
        require(body.get("max_output_tokens", 16) >= 16, "Invalid 'max_output_tokens': expected a value >= 16.")
        for at, item in enumerate(body["input"]):
            self.check(item, ResponseInputItemParam, f"input.{at}")
        _check_calls(body["input"])
        encrypted = [item.get("encrypted_content") for item in body["input"] if item.get("type") == "reasoning"]
        require(all(each in self._thoughts for each in encrypted), "The encrypted content could not be verified.")
        self.replayed_thinking = [self._thoughts[each] for each in encrypted]

        key, tokens = digest(body.get("tools"), body.get("text")), count(str(body.get("tools", "")))
        prefixes, markers, newest = [], [], 0
        for item in body["input"]:
            content = item.get("content", item.get("output", [item]))
            tokens += 4
            for part in [{"type": "input_text", "text": content}] if isinstance(content, str) else content:
                is_input = part["type"].startswith("input_") and not isinstance(content, str)
                require(not (is_input and item.get("role") == "assistant"), "Supported values are: 'output_text'.")
                require(part.get("image_url") != EXPIRED, f"Error while downloading {EXPIRED}.")
                bare = {name: value for name, value in part.items() if name != "prompt_cache_breakpoint"}
                key = digest(key, item.get("role"), bare)
                tokens += count(bare.get("text") or orjson.dumps(bare).decode())
                markers += [len(prefixes)] * (bare != part)
                newest = len(prefixes) if item.get("role") == "user" or "output" in item else newest
                prefixes.append((key, tokens))
        prefixes.append((key + "reply", tokens + 2))
        is_explicit = body.get("prompt_cache_options", {}).get("mode") == "explicit"
        markers = markers[-4:] if is_explicit else [*markers[-3:], newest]
        return self.charge(prefixes, markers, shortest=1024, look_back=0), key

    def write(self, says, used, prefix):
        output, events = [], []

        def add(item, empty, delta_type, deltas, **place):
            item["id"] = f"{item['type'][:2]}_{digest(prefix, len(output))}"
            at = {"output_index": len(output)}
            output.append(item)
            events.append({"type": "response.output_item.added", **at, "item": item | empty})
            delta = {"type": f"response.{delta_type}.delta", "item_id": item["id"], **at, **place}
            events.extend(delta | {"delta": piece} for piece in deltas)
            events.append({"type": "response.output_item.done", **at, "item": item})

        if says.thinking:
            self._thoughts[encrypted := digest(says.thinking)] = says.thinking
            summary = [{"type": "summary_text", "text": says.thinking}]
            item = {"type": "reasoning", "summary": summary, "encrypted_content": encrypted}
            unfinished = {"summary": [], "encrypted_content": encrypted[:5]}
            add(item, unfinished, "reasoning_summary_text", pieces(says.thinking), summary_index=0)
        if says.text:
            item = {"type": "message", "role": "assistant", "status": "completed"}
            item |= {"phase": "commentary" if says.calls else "final_answer"}
            item["content"] = [{"type": "output_text", "text": says.text, "annotations": []}]
            add(item, {"content": []}, "output_text", says.deltas or pieces(says.text), content_index=0, logprobs=[])
        for name, arguments in says.calls:
            call = {"call_id": f"call_{digest(len(output), prefix)}", "name": name, "arguments": arguments}
            add({"type": "function_call", **call}, {"arguments": ""}, "function_call_arguments", pieces(arguments))
        prompt = used["fresh"] + used["read"] + used["written"]
        usage = {"input_tokens": prompt, "output_tokens": used["output"], "total_tokens": prompt + used["output"]}
        usage["input_tokens_details"] = {"cached_tokens": used["read"], "cache_write_tokens": used["written"]}
        usage["output_tokens_details"] = {"reasoning_tokens": count(says.thinking)}
        head = {"id": "resp_1", "object": "response", "created_at": 0, "model": self.model, "output": [], "error": None}
        head |= {"parallel_tool_calls": True, "tool_choice": "auto", "tools": [], "status": "in_progress"}
        whole = head | {"output": output, "usage": usage, "status": "incomplete" if says.is_cut else "completed"}
        whole["incomplete_details"] = {"reason": "max_output_tokens"} if says.is_cut else None
        events = [{"type": "response.created", "response": head}, *events]
        events.append({"type": f"response.{whole['status']}", "response": whole})
        return whole, [event | {"sequence_number": at} for at, event in enumerate(events)]


def _check_calls(items):
    waiting = set()
    for item, following in zip(items, [*items[1:], {}], strict=True):
        kind = item.get("type", "message")
        if kind.endswith("_call"):
            require(_NAME.fullmatch(item["name"]) and len(item["call_id"]) <= 64, "Invalid 'input': bad name or id.")
            waiting.add(item["call_id"])
        elif kind.endswith("_output"):
            require(item["call_id"] in waiting, "No tool call found for function call output.")
            waiting.remove(item["call_id"])
        elif kind == "reasoning":
            is_followed = following.get("role") == "assistant" or following.get("type", "").endswith(
                ("_call", "reasoning")
            )
            require(is_followed, "An item of type 'reasoning' was provided without its required following item.")
    require(not waiting, "No tool output found for function call.")
