"""Counts for OpenAI's chat models.

A message is `<start>header<separator>body<end>`, where the header is the role, or says who calls whom. Tools and the
response format are sections of the first system message.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import orjson

from service.conversation.frozen import frozen
from service.conversation.messages import Message
from service.tokens.counter import TokenCounter
from service.tokens.fields import (
    CountCache,
    as_dict,
    as_list,
    as_text,
    compact,
    extra_tokens,
    functions_of,
    names_and_arguments,
    side_text,
    speaker_name,
    split_content,
)
from service.tokens.media import MOVED_MEDIA_TOKENS, ImageRule, Patches, Tiles, media_tokens
from service.tokens.schemas import format_section, tools_section
from service.tokens.vocabulary import CL100K, O200K, Vocabulary

_MARKERS = 3
_FRAME = _MARKERS + 1
_ONE_TOKEN_ROLES = ("user", "assistant", "system", "developer", "tool")


@frozen
class Family:
    """How a group of models lays out a request."""

    name: str
    vocabulary: Vocabulary
    images: ImageRule
    priming: int = 3
    """Tokens that open the reply."""
    inline_types: bool = True
    reasons: bool = False
    """Reasoning models are told about channels when they have tools, and name a channel on each call and result."""


_GPT_4 = Family("gpt-4", CL100K, Tiles(85, 170), inline_types=False)
_GPT_4O = Family("gpt-4o", O200K, Tiles(85, 170))
_O3 = Family("o3", O200K, Tiles(75, 150), priming=2, inline_types=False, reasons=True)
_LATEST = replace(_O3, name="gpt-5.4", images=Patches(1.2, limit=2500, original_limit=10_000))

_FAMILIES = (
    (r"(chat)?gpt-4o-mini", replace(_GPT_4O, name="gpt-4o-mini", images=Tiles(2833, 5667))),
    (r"gpt-4\.1-mini", replace(_GPT_4O, name="gpt-4.1-mini", images=Patches(1.62))),
    (r"gpt-4\.1-nano", replace(_GPT_4O, name="gpt-4.1-nano", images=Patches(2.46))),
    (r"(chat)?gpt-4(o|\.\d)|gpt-(audio|realtime)", _GPT_4O),
    (r"gpt-(4|3\.?5)", _GPT_4),
    (r"o1-(mini|preview)", replace(_O3, name="o1-mini", priming=10)),
    (r"o4-mini|codex-mini", replace(_O3, name="o4-mini", images=Patches(1.72))),
    (r"o\d|computer-use-preview", _O3),
    (r"gpt-5(\.\d+)?-chat", replace(_O3, name="gpt-5-chat", images=Patches(1.2), priming=3)),
    (r"gpt-5-nano", replace(_O3, name="gpt-5-nano", images=Patches(1.5))),
    (r"gpt-5(-mini|\.[23]|\.4-(mini|nano))", replace(_O3, name="gpt-5-mini", images=Patches(1.2))),
    (r"gpt-5(\.1)?(?!\.)", replace(_O3, name="gpt-5", images=Tiles(70, 140))),
    (r"gpt-[5-9]", _LATEST),
)
_CHANNEL_INSTRUCTIONS = 81
_CHANNEL_HEADERS = 6


class OpenAICounter(TokenCounter):
    exact = True

    def __init__(self, family: Family) -> None:
        self.name = family.name
        self._family = family
        self._count = family.vocabulary.count
        self._overheads = CountCache(256)

    def text(self, text: str) -> int:
        return self._count(text)

    def clip(self, text: str, tokens: int) -> str:
        return self._family.vocabulary.clip(text, tokens)

    def message(self, message: Message) -> int:
        role, content = message.get("role"), message.get("content")
        if len(message) == 2 and isinstance(content, str) and role in _ONE_TOKEN_ROLES:
            return _FRAME + self._count(content)
        text, media = split_content(content)
        body = self._count(text + side_text(message)) + sum(media_tokens(part, self._family.images) for part in media)
        body += self._quoting(message) + extra_tokens(message, self._count)
        if media and role == "tool":
            body += MOVED_MEDIA_TOKENS
        calls = self._calls(message)
        if calls and not body:
            return calls
        return _MARKERS + self._header(as_text(role), speaker_name(message.get("name"))) + body + calls

    def overhead(self, params: Mapping[str, Any]) -> int:
        return self._overheads.for_params(params, self._overhead) if params else self._family.priming

    def prompt(self, messages: Sequence[Message], params: Mapping[str, Any]) -> int:
        total = super().prompt(messages, params)
        parallel = False
        for message in messages:
            if message.get("role") != "tool":
                parallel = len(as_list(message.get("tool_calls"))) > 1
            elif not parallel:
                total -= self._quoting(message)
        has_sections = functions_of(params) or _json_schema(params)
        if has_sections and messages and messages[0].get("role") in ("system", "developer"):
            # The sections join that message after a blank line, and need no frame of their own.
            ending = split_content(messages[0].get("content"))[0][-64:]
            total -= max(0, _FRAME + self._count(ending) - self._count(ending + "\n\n"))
        return total

    def _header(self, role: str, name: str) -> int:
        if role == "tool":
            return 1  # The rest names the function, which only the call knows, so it is counted there.
        if role == "function":
            return self._count(name)
        return self._count(f"{role}:{name}" if name else role)

    def _quoting(self, message: Message) -> int:
        """The extra tokens of a result in several parts that answers a parallel call, and so is written as JSON."""
        content = message.get("content")
        if message.get("role") != "tool" or len(as_list(content)) < 2:
            return 0
        quoted = compact("".join(split_content([part])[0] for part in as_list(content)))
        return max(0, self._count(quoted) - self._count(split_content(content)[0]))

    def _calls(self, message: Message) -> int:
        """The calls in a message, with the headers of the results that will answer them."""
        tokens = 0
        if legacy := as_dict(message.get("function_call")):
            tokens += self._call(as_text(legacy.get("name")), as_text(legacy.get("arguments")))
        calls = names_and_arguments(message)
        if len(calls) == 1 or self._family.reasons:
            tokens += sum(self._call(name, _minified(arguments)) for name, arguments in calls)
        elif calls:
            uses = ",".join(
                f'{{"recipient_name":"functions.{name}","parameters":{_minified(arguments)}}}'
                for name, arguments in calls
            )
            tokens += self._call("parallel", f'{{"tool_uses":[{uses}]}}') - 1
        for name, _ in calls:
            tokens += self._count(name) + 2 + _CHANNEL_HEADERS * self._family.reasons
        return tokens

    def _call(self, name: str, arguments: str) -> int:
        return _MARKERS + self._count(f"assistant to=functions.{name}") + self._count(arguments)

    def _overhead(self, params: Mapping[str, Any]) -> int:
        tokens, sections = self._family.priming, []
        if functions := functions_of(params):
            sections.append(tools_section(functions, inline=self._family.inline_types))
            tokens += _CHANNEL_INSTRUCTIONS if self._family.reasons else self._choice(params)
            tokens -= 1  # Reported usage is always one below the count of this layout.
        if json_schema := _json_schema(params):
            sections.append(format_section(json_schema))
            tokens += 0 if functions else _FRAME
        return tokens + (_FRAME + self._count("\n\n".join(sections)) if sections else 0)

    def _choice(self, params: Mapping[str, Any]) -> int:
        """A forced choice is written into the opening of the reply."""
        choice = params.get("tool_choice") or params.get("function_call")
        if not isinstance(choice, dict):
            return int(choice == "none")
        if "name" in choice:
            return 4 + self._count(as_text(choice["name"]))
        return 7 + self._count(as_text(as_dict(choice.get("function")).get("name")))


def _json_schema(params: Mapping[str, Any]) -> dict[str, Any]:
    return as_dict(as_dict(params.get("response_format")).get("json_schema"))


def _minified(arguments: str) -> str:
    try:
        return orjson.dumps(orjson.loads(arguments)).decode()
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return arguments


_counter_for = cache(OpenAICounter)


def openai_counter(model: str) -> TokenCounter | None:
    """The counter for one of OpenAI's models, dated and fine-tuned ones included, or None for any other name."""
    name = model.lower().removeprefix("openai/").removeprefix("ft:")
    return next((_counter_for(family) for start, family in _FAMILIES if re.match(rf"(?:{start})\b", name)), None)
