"""Ways round a stored message that a provider refuses, such as an image whose address has expired.

A failed turn stores nothing, so such a message would never age out. The refused prompt is tried again with less of its
stored part, the smallest loss first. What the caller has just sent is never changed, so its own faults come back to it.
"""

import re
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace

import orjson

from service.conversation.frozen import frozen
from service.conversation.messages import INSTRUCTION_ROLES, RESULT_ROLES, Message
from service.conversation.reasoning import REASONING_FIELDS, without_reasoning
from service.conversation.replies import Call
from service.providers.parts import Part, placeholder, text_part, texts_of
from service.providers.refusals import Refusal
from service.providers.reshaping import merged, retold

LEFT_OUT = "[left out]"
_MOST_PROBES = 24
"""Calls that search for filtered text. Two for each halving find one message among 2,000."""
_ABOUT_MEDIA = re.compile(
    r"image|media|vision|modal|audio|video|\bfile|document|pdf|\burl|download|fetch|too.large", re.IGNORECASE
)
_ABOUT_REASONING = re.compile(r"thinking|reasoning|signature|encrypted", re.IGNORECASE)
_ABOUT_SHAPE = re.compile(r"template|jinja|tool.call|arguments", re.IGNORECASE)


@frozen
class Repair:
    """What to change in a prompt's stored messages, each named by a hash of its content."""

    attachments: frozenset[int] = frozenset()
    """Parts to replace with a note."""
    reasoning: frozenset[int] = frozenset()
    """Messages to send without their reasoning."""
    plain: frozenset[int] = frozenset()
    """Messages to retell as bare text, with the results of their calls."""
    withheld: frozenset[int] = frozenset()
    """Messages to replace with a note."""

    def apply(self, call: Call) -> list[Message]:
        """One message for each of the call's."""
        messages, is_retold = list(call.messages), False
        for at, message in enumerate(messages[: _stored_end(call)]):
            key, role = _key(message), message["role"]
            if key in self.reasoning:
                message = without_reasoning(message)
            if self.attachments and type(message.get("content")) is list:
                parts = [_note(part) if _key(part) in self.attachments else part for part in message["content"]]
                message = message | {"content": parts}
            if role not in RESULT_ROLES:
                is_retold = at < _loop_start(call) and (key in self.plain or key in self.withheld)
            if key in self.withheld:
                message = {"role": role, "content": LEFT_OUT} if is_retold else message | {"content": LEFT_OUT}
            elif is_retold:
                message = merged([retold(message), {"role": role}], role)
            messages[at] = message | {"role": "user"} if is_retold and role in RESULT_ROLES else message
        return messages


def candidates(call: Call, known: Repair, refusal: Refusal) -> Iterator[Repair]:
    """The repairs worth trying after this refusal, each a change to the `known` one."""
    stored = call.messages[: _stored_end(call)]
    media = [part for message in stored if type(message.get("content")) is list for part in message["content"]]
    media = [part for part in media if part["type"] != "text"]

    def without(parts: list[Part]) -> Repair:
        return replace(known, attachments=known.attachments.union(map(_key, parts)))

    reasoned = (each for each in stored if not REASONING_FIELDS.isdisjoint(each))
    unusual = (each for each in stored[: _loop_start(call)] if len(each) > 2 or type(each.get("content")) is not str)
    no_reasoning = replace(known, reasoning=known.reasoning.union(map(_key, reasoned)))
    plain = replace(known, plain=known.plain.union(map(_key, unusual)))
    remote = [part for part in media if _address(part)]
    by_subject = {
        _ABOUT_REASONING: [no_reasoning],
        _ABOUT_MEDIA: [without(remote[:-1]), without(remote), without(media[:-1]), without(media)],
        _ABOUT_SHAPE: [plain],
    }
    named = [subject for subject in by_subject if subject.search(f"{refusal.code} {refusal.text}")]
    if named or refusal.status != 500:
        for subject in named or by_subject:
            yield from by_subject[subject]
        yield plain
        yield replace(without(media), reasoning=no_reasoning.reasoning, plain=plain.plain)


def without_named_attachments(call: Call, known: Repair, refusal: Refusal) -> Repair:
    """Without each stored attachment whose address the refusal quotes."""
    contents = [message.get("content") for message in call.messages[: _stored_end(call)]]
    parts = [part for content in contents if type(content) is list for part in content]
    named = [
        part for part in parts if (url := _address(part)) and re.search(rf"{re.escape(url)}(?![\w/-])", refusal.text)
    ]
    return replace(known, attachments=known.attachments.union(map(_key, named)))


async def without_filtered(call: Call, known: Repair, is_refused: Callable[[str], Awaitable[bool]]) -> Repair:
    """Without the stored messages that a content filter refuses, found by halving."""
    end = _stored_end(call)
    suspects = [each for each in call.messages[:end] if each["role"] not in INSTRUCTION_ROLES]
    suspects = [each for each in suspects if _key(each) not in known.withheld]
    own = [each for at, each in enumerate(call.messages) if at >= end or each["role"] in INSTRUCTION_ROLES]
    if not suspects or await is_refused(_words(own)):
        return known
    found: list[Message] = []
    pending, probes = [suspects], 0
    while pending:
        group = pending.pop()
        if len(group) == 1 or probes >= _MOST_PROBES:
            found += group
            continue
        probes += 2
        halves = group[: len(group) // 2], group[len(group) // 2 :]
        pending += [half for half in halves if await is_refused(_words(half))]
    return replace(known, withheld=known.withheld.union(map(_key, found)))


def _stored_end(call: Call) -> int:
    return 0 if call.new_messages is None else max(len(call.messages) - call.new_messages, 0)


def _loop_start(call: Call) -> int:
    """Where the stored messages end, less a call that a new message answers: that one must stay a call."""
    end = _stored_end(call)
    while 0 < end < len(call.messages) and call.messages[end]["role"] in RESULT_ROLES:
        end -= 1
    return end


def _words(messages: list[Message]) -> str:
    return "\n".join(texts_of(messages)) or "…"


def _address(part: Part) -> str | None:
    match part:
        case {"image_url": {"url": str(url)} | str(url)} if not url.startswith("data:"):
            return url
    return None


def _note(part: Part) -> Part:
    return text_part(f"[{placeholder(part).strip('<>')} no longer available]")


def _key(value: Message | Part) -> int:
    return hash(orjson.dumps(value))
