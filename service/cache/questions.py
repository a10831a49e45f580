"""What may be cached, and with whom it may be shared."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import orjson

from service.cache import lexicon
from service.cache.reading import HAN, normalise, read, stem
from service.conversation.messages import PRIVATE_FIELD, StoredMessage, text_of
from service.conversation.options import CacheOptions
from service.conversation.replies import Call, Reply
from service.conversation.sessions import Caller, Session

LONGEST_TEXT = 32_000
LONGEST_QUESTION = 500
"""A longer one matches only exactly, and only at a conversation's start: embedders read no more than its opening."""

Scope = Literal["tenant", "user", "session"]

_BOOKKEEPING = frozenset({"user", "metadata", "store", "safety_identifier", "prompt_cache_key", "service_tier"})
_POINTING = re.compile(lexicon.POINTING, re.VERBOSE)
_NOT_POINTING = re.compile(lexicon.NOT_POINTING)
_ONE_QUESTION = re.compile(
    rf"{lexicon.OPENS_A_QUESTION}[^.?!]*|[^.?!。,]*(?:吗|{'|'.join(lexicon.HAN_ASKING)})[^.?!。,]*"
)
_SPACED_WORD = re.compile(r"\w+", re.ASCII)
_ENGLISH = lexicon.FILLERS | lexicon.ASKING
_CHINESE, _KANA = re.compile(f"[{HAN}]"), re.compile("[\u3040-\u30ff]")


@dataclass(frozen=True, slots=True)
class Question:
    caller: Caller
    session: Session
    options: CacheOptions
    model: str
    system: str | None
    new: Sequence[StoredMessage]
    params: Mapping[str, Any]
    output_cap: int | None
    background: str | None
    has_history: bool
    """Whether the prompt holds anything from earlier turns or other sessions."""
    call: Call


@dataclass(frozen=True, slots=True)
class Asked:
    """A question with all that its answer depends on, but for history."""

    text: str
    model: str
    system: str | None
    params: dict[str, Any]
    output_cap: int | None
    scope: Scope
    partition: str
    """Those who share answers to it have the same digest here."""

    @property
    def key(self) -> str:
        return _digest(normalise(self.text))


@dataclass(frozen=True, slots=True)
class Placing:
    shared: Asked | None
    """Where answers that were given without history are looked for. None if the conversation bears on the question."""
    home: Asked
    """Where its own answer goes. With history, that is seen only by this session, until its user says more."""


def place(question: Question) -> Placing | str:
    """Or else the reason why this turn stays out of the cache."""
    if refusal := _refusal(question):
        return refusal
    session, body = question.session, question.new[0].body
    text = text_of(body)
    params = {name: value for name, value in question.params.items() if name not in _BOOKKEEPING}
    setting = (session.tenant, question.model, question.system, params, question.output_cap, body.get("name"))

    def within(scope: Scope, *owner: object) -> Asked:
        partition = _digest((setting, scope, owner))
        return Asked(text, question.model, question.system, params, question.output_cap, scope, partition)

    if question.options.scope == "tenant":
        shared = within("tenant")
    else:
        shared = within("user", session.user) if session.user else within("session", session.id)
    if not question.has_history:
        return Placing(shared, shared)
    heard, same = _heard(question.call, text), normalise(text)
    others = [said for said in heard if said != same]
    if not stands_alone(text, only_repeated=bool(heard) and not others):
        return "depends_on_history"
    general = not session.pins and not _bears_on(list(filter(_tells, others)), text)
    return Placing(shared if general else None, within("session", session.id, others))


def unfit(reply: Reply) -> str | None:
    """The reason why a reply is not kept."""
    message = reply.message
    if message.get("tool_calls") or message.get("function_call"):
        return "tool_use"
    if reply.finish_reason != "stop":
        return "incomplete_reply"
    if message.get("refusal") or message.get("audio") or not text_of(message).strip():
        return "not_text"
    return "too_long" if len(text_of(message)) > LONGEST_TEXT else None


def stands_alone(text: str, *, only_repeated: bool = False) -> bool:
    """Whether a question means the same in any conversation. "Why?" and "How much is it?" do not."""
    if len(text) > LONGEST_QUESTION or _points_back(normalised := normalise(text)):
        return False
    reading = read(text)
    topic = reading.content - lexicon.ASKING
    if only_repeated:
        return bool(topic)
    # One bare topic takes its subject from the conversation: "What is the price?", "How long is the warranty?"
    if "the" in reading.words:
        topic -= lexicon.MEASURES
    return len(topic) >= 2 and _in_known_language(normalised)


def _refusal(question: Question) -> str | None:
    if question.background:
        return "background"
    if any(message.role != "user" for message in question.new):
        return "tool_use"
    if len(question.new) != 1:
        return "several_messages"
    if question.params.get("logprobs"):
        return "logprobs"
    body = question.new[0].body
    content = body.get("content")
    has_media = isinstance(content, list) and any(part.get("type") != "text" for part in content)
    if has_media or body.keys() - {"role", "content", "name", PRIVATE_FIELD} or not text_of(body).strip():
        return "not_text"
    return "too_long" if len(text_of(body)) > LONGEST_TEXT else None


def _points_back(normalised: str) -> bool:
    return bool(_POINTING.search(_NOT_POINTING.sub("", normalised)))


def _in_known_language(normalised: str) -> bool:
    """In any other, words that point back would go unseen."""
    if _CHINESE.search(normalised):
        return not _KANA.search(normalised)
    return len(_ENGLISH.intersection(_SPACED_WORD.findall(normalised))) >= 2


def _heard(call: Call, text: str) -> list[str]:
    """What the prompt holds from the user and from tools, before this question."""
    *earlier, last = (text_of(message) for message in call.messages if message["role"] not in ("system", "assistant"))
    return [normalise(said) for said in (*earlier, last.removesuffix(text)) if said.strip()]


def _tells(said: str) -> bool:
    """Anything but one plain question may state a fact."""
    return len(said) > LONGEST_QUESTION or not _ONE_QUESTION.fullmatch(said) or _points_back(said)


def _bears_on(told: Sequence[str], text: str) -> bool:
    """The user has spoken of what the question asks about, so a general answer may not do."""
    said = " ".join(told)
    stems = set(map(stem, set(_SPACED_WORD.findall(said))))
    return any(word in (stems if word.isascii() else said) for word in read(text).content - lexicon.ASKING)


def _digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
