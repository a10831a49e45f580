"""Cache keys: all that a turn's answer depends on, and so which other turns may share it."""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import orjson

from service.cache.eligibility import bears_on, is_self_contained, message_exclusion
from service.cache.normal_form import loose_form, normalise
from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage, text_of
from service.conversation.options import CacheOptions
from service.conversation.prompt_parts import PartName
from service.conversation.replies import Call
from service.conversation.sessions import Caller, Session

Scope = Literal["tenant", "user", "session"]

_NO_EFFECT_ON_ANSWER = {"user", "metadata", "store", "safety_identifier", "prompt_cache_key", "service_tier"}


@frozen
class CacheRequest:
    """A turn, as the pipeline hands it to the cache."""

    caller: Caller
    session: Session
    options: CacheOptions
    model: str
    system: str | None
    new: Sequence[StoredMessage]
    params: Mapping[str, Any]
    output_cap: int | None
    background: str | None
    follows_messages: bool
    """Whether the conversation has earlier messages: "Why?" leans on them even when none fitted the prompt."""
    reaches_other_sessions: bool
    """Whether the user's other sessions, or their profile, can reach the model."""
    has_history_tool: bool
    parts: Collection[PartName]
    """Those of the prompt that are not empty."""
    call: Call

    @property
    def has_history(self) -> bool:
        """Whether the answer can draw on anything but the system prompt and the question."""
        can_look_up = self.has_history_tool and self.reaches_other_sessions
        return self.follows_messages or can_look_up or not set(self.parts) <= {"system", "new"}


@frozen
class CacheKey:
    """A question with all that its answer depends on, but for history."""

    text: str
    model: str
    system: str | None
    params: dict[str, Any]
    output_cap: int | None
    scope: Scope
    partition: str
    """A digest of all the rest, and of the scope's owner. Answers are shared only within a partition."""

    @property
    def digest(self) -> str:
        return question_digest(self.text)


@frozen
class TurnKeys:
    """The keys under which one turn looks for an answer."""

    shared: CacheKey | None
    """Where answers that were given without history are looked for. None if the conversation bears on the question."""
    own: CacheKey
    """Where its own answer goes. With history, that is seen only by this session, until its user says more."""


def keys_for(request: CacheRequest) -> TurnKeys | str:
    """The turn's keys, or else the reason why it stays out of the cache."""
    if reason := _exclusion(request):
        return reason
    session, body = request.session, request.new[0].body
    text = text_of(body)
    params = {name: value for name, value in request.params.items() if name not in _NO_EFFECT_ON_ANSWER}
    setting = (session.tenant, request.model, request.system, params, request.output_cap, body.get("name"))

    def within(scope: Scope, *owner: object) -> CacheKey:
        partition = _digest((setting, scope, owner))
        return CacheKey(text, request.model, request.system, params, request.output_cap, scope, partition)

    if request.options.scope == "tenant":
        shared = within("tenant")
    else:
        shared = within("user", session.user) if session.user else within("session", session.id)
    if not request.has_history:
        return TurnKeys(shared, shared)
    earlier, same = _earlier_input(request, text), loose_form(text)
    others = [said for said in earlier if said != same]
    if not is_self_contained(text, only_repeated=bool(earlier) and not others):
        return "depends_on_history"
    general = not _is_personal(request) and not bears_on(others, text)
    return TurnKeys(shared if general else None, within("session", session.id, others))


def question_digest(question: str) -> str:
    return _digest(normalise(question))


def _exclusion(request: CacheRequest) -> str | None:
    if request.background:
        return "background"
    if any(message.role != "user" for message in request.new):
        return "tool_use"
    if len(request.new) != 1:
        return "several_messages"
    return "logprobs" if request.params.get("logprobs") else message_exclusion(request.new[0].body)


def _is_personal(request: CacheRequest) -> bool:
    """Whether the prompt holds something that may bear on any answer: a pin, an instruction or the user's past."""
    instructions = (text_of(each) for each in request.call.messages if each["role"] in ("system", "developer"))
    has_more_instructions = any(text != request.system for text in instructions)
    has_pins = bool(request.session.pins) or "pinned" in request.parts
    return has_pins or request.reaches_other_sessions or has_more_instructions


def _earlier_input(request: CacheRequest, text: str) -> list[str]:
    """What the prompt holds before this question, but for the system prompt and the model's own words."""
    texts = (text_of(message) for message in request.call.messages if message["role"] != "assistant")
    *earlier, last = (each for each in texts if each != request.system or each == text)
    return [loose_form(said) for said in (*earlier, last.removesuffix(text)) if said.strip()]


def _digest(value: object) -> str:
    return hashlib.sha256(orjson.dumps(value, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
