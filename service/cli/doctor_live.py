"""`longtalk doctor --live`: a few small real calls, made as a turn would make them."""

import asyncio
import secrets
import time
from contextlib import aclosing
from typing import Any

from service.cli.findings import Finding
from service.conversation.errors import LongtalkError
from service.conversation.messages import Message, calls_of, text_of
from service.conversation.prompt_parts import PartName, join_parts
from service.conversation.replies import Call, Reply, Usage
from service.providers.assembly import ReplyAssembler
from service.providers.model import Model
from service.providers.models import Models

_CHECK_SECONDS = 120
_CAP_TOKENS, _REASONING_CAP_TOKENS = 64, 2048
"""For a reply. A model that reasons needs room to do so before it writes."""
_PREFIX_TOKENS = 6000
"""Above the shortest prefix that any provider caches, 4,096 tokens, even where the estimate errs high."""
_CACHE_DELAY_SECONDS = 1
"""Some providers' caches take a moment to hold what a call wrote."""
_TOOL = {
    "type": "function",
    "function": {
        "name": "get_code",
        "description": "Gives the code of a door.",
        "parameters": {"type": "object", "properties": {"door": {"type": "string"}}, "required": ["door"]},
    },
}


async def check_live(models: Models, model: Model) -> dict[str, Finding]:
    checks = _Checks(model)
    findings = {}
    for subject, check in (("stream", checks.stream), ("tools", checks.tool_loop), ("cache", checks.repeated_prefix)):
        try:
            findings[subject] = await asyncio.wait_for(check(), _CHECK_SECONDS)
        except LongtalkError as error:
            findings[subject] = Finding("FAIL", error.message)
        except TimeoutError:
            findings[subject] = Finding("FAIL", f"no answer in {_CHECK_SECONDS} seconds")
    tokens = sum(used.prompt_tokens + used.completion_tokens for used in checks.used)
    cost = sum(models.price(model.name, used) or 0 for used in checks.used)
    spent = f"{tokens:,} tokens through the {model.profile.api} API" + (f", USD {cost:.4f}" if cost else "")
    return findings | {"spent": Finding("ok", spent)}


class _Checks:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._run = secrets.token_hex(8)
        self.used: list[Usage] = []

    async def stream(self) -> Finding:
        call = self._call({"new": [_user("Count from one to five.")]})
        assembler, began, first = ReplyAssembler(), time.monotonic(), 0.0
        async with aclosing(self._model.stream(call)) as reads:
            async for chunks in reads:
                first = first or time.monotonic() - began
                assembler.add(chunks)
        reply = assembler.reply(call, self._model.counter)
        self.used += [reply.usage, *call.discarded]
        if not text_of(reply.message):
            return Finding("note", f"it ended ({reply.finish_reason}) with no text")
        if reply.usage.estimated:
            return Finding("note", "it streams, but reports no usage", "Longtalk counts the tokens of streams itself.")
        return Finding("ok", f"first token after {first:.1f} s, with usage")

    async def tool_loop(self) -> Finding:
        asked = [_user("Call get_code for the front door, then tell me the code.")]
        said = (await self._complete({"new": asked}, tools=[_TOOL])).message
        if not (calls := calls_of(said)):
            return Finding("note", "tools are accepted, but the model called none")
        results = [{"role": "tool", "tool_call_id": call.id, "content": "7421"} for call in calls]
        reply = await self._complete({"new": [*asked, said, *results]}, tools=[_TOOL])
        if "7421" not in text_of(reply.message):
            return Finding("note", "a call and its result are accepted, but the reply did not use the result")
        return Finding("ok", "a call and its result" + (", with its reasoning" if "reasoning_details" in said else ""))

    async def repeated_prefix(self) -> Finding:
        """Two prompts that differ only from their background on. The first is new to the provider."""
        rules = " ".join(f"Rule {number} of {self._run}: be brief." for number in range(_PREFIX_TOKENS // 8))
        system = self._model.counter.clip(rules, min(_PREFIX_TOKENS, self._model.window // 2))
        for day in ("Monday", "Tuesday"):
            await asyncio.sleep(_CACHE_DELAY_SECONDS * (day == "Tuesday"))
            opening: list[Message] = [{"role": "system", "content": system}]
            reply = await self._complete({"system": opening, "background": [_user(day)], "new": [_user("Say OK.")]})
        seen = f"{reply.usage.cached_tokens:,} of {reply.usage.prompt_tokens:,} tokens of a repeated prompt were cached"
        if reply.usage.cached_tokens:
            return Finding("ok", seen)
        return Finding("note", seen, "If it is a gateway to Claude or GPT-6, set the model's `api` or `prefix_cache`.")

    async def _complete(self, parts: dict[PartName, list[Message]], **params: Any) -> Reply:
        call = self._call(parts, **params)
        reply = await self._model.complete(call)
        self.used += [reply.usage, *call.discarded]
        return reply

    def _call(self, parts: dict[PartName, list[Message]], **params: Any) -> Call:
        messages, ends = join_parts(parts)
        counter = self._model.counter
        cap = _REASONING_CAP_TOKENS if self._model.profile.reasoning else _CAP_TOKENS
        return Call(messages, counter.prompt(messages, params), params, cap, counter.name, ends, conversation=self._run)


def _user(text: str) -> Message:
    return {"role": "user", "content": text}
