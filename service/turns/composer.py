"""Gathers what a prompt can be made of, and has the pure builder make it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile

import orjson
from cachetools import LRUCache

from service.concurrency.offload import offload_if_large
from service.context.budget import plan_budget
from service.context.builder import build
from service.context.pins import notice
from service.context.values import Prompt, PromptInputs
from service.conversation.errors import InvalidRequest
from service.conversation.messages import RESULT_ROLES, Message, NewMessage, Passage, StoredMessage
from service.conversation.options import ContextOptions, Options
from service.conversation.replies import Call
from service.conversation.sessions import MAX_PINS, Pin, Session, now
from service.conversation.settings import Settings
from service.providers.model import Model
from service.providers.models import Models
from service.recall.memory import Memory
from service.summaries.store import SummaryStore
from service.tokens.counter import TokenCounter
from service.turns.counting import numbered
from service.turns.recent_messages import RecentMessageCache
from service.turns.requests import TurnRequest

SHORTEST_TAIL = 2000
"""Tokens. Even a tiny budget reads this much, to see how long replies run and what a follow-up refers to."""
INSTRUCTION_ROLES = ("system", "developer")


@dataclass(frozen=True, slots=True)
class Draft:
    """A turn that is ready to be sent."""

    model: Model
    counter: TokenCounter
    options: Options
    system: str | None
    recent: Sequence[StoredMessage]
    earlier: list[StoredMessage]
    new: list[StoredMessage]
    pins: tuple[Pin, ...]
    prompt: Prompt
    call: Call


class Composer:
    def __init__(
        self, settings: Settings, models: Models, tails: RecentMessageCache, summaries: SummaryStore, memory: Memory
    ) -> None:
        self._settings = settings
        self._models = models
        self._tails = tails
        self._summaries = summaries
        self._memory = memory
        self._system_tokens: LRUCache[tuple[str, int], int] = LRUCache(4096)
        self._earlier_tokens: LRUCache[tuple[str, int], int] = LRUCache(50_000)

    async def compose(self, session: Session, request: TurnRequest) -> Draft:
        options = self._settings.options_for(session.tenant, session.options, request.options)
        context = options.context
        model = await self._models.get(await self._models.name(request.model) if request.model else session.model)
        counter = model.counter

        ceiling = min(context.max_prompt_tokens or model.window, model.window)
        room = min(context.max_history_tokens, ceiling)
        unsummarised = session.history_tokens - session.summary_covered_tokens if request.keep_unsummarised else 0
        tail = await self._tails.load(session, counter, max(room, min(unsummarised, ceiling), SHORTEST_TAIL))

        earlier = await self._earlier(session, request.earlier, counter) if request.earlier else []
        new = await numbered(session.id, session.last_seq + len(earlier), request.messages, counter)
        arrived = earlier + new
        recent = tail.messages + earlier if earlier else tail.messages
        asked = new
        if session.surface == "conversations":
            recent, asked = _calls_joined(recent), _calls_joined(new)
        _check_results(recent, asked)
        pins = pins_after(session, arrived, context)
        known = tail.pinned | {message.seq: message for message in earlier}

        budget = plan_budget(
            context,
            window=model.window,
            max_input=model.profile.max_input_tokens,
            max_output=model.profile.max_output_tokens,
            output_cap=request.output_cap,
            recent=recent,
            new=new,
        )
        system = (session.system if request.system is None else request.system) or None
        system_message: Message | None = {"role": "system", "content": system} if system else None
        system_tokens = await self._count_system(system_message, counter) if system_message else 0
        passages: Sequence[Passage] = ()
        if context.strategy == "memory":
            room = min(budget.history, budget.prompt - system_tokens - counter.overhead(request.params))
            passages = await self._memory.passages(
                session, recent=recent, new=new, options=context, room=room, counter=counter
            )
        inputs = PromptInputs(
            strategy=context.strategy,
            budget=budget,
            system=system_message,
            system_tokens=system_tokens,
            recent=recent,
            new=asked,
            pinned=[(pin, known[pin.seq]) for pin in pins if pin.seq in known],
            summary=await self._summaries.current(session) if context.summarises else None,
            passages=passages,
            background=request.background,
            params=request.params,
            history_tokens=session.history_tokens + sum(message.tokens for message in earlier),
            keep_unsummarised=request.keep_unsummarised,
        )
        uncounted = len(request.background or "") + sum(message.tokens for message in arrived)
        prompt = await offload_if_large(uncounted, lambda: build(inputs, counter))
        call = Call(prompt.messages, prompt.tokens, request.params, request.output_cap, counter.name)
        return Draft(model, counter, options, system, recent, earlier, new, pins, prompt, call)

    async def _earlier(
        self, session: Session, earlier: Sequence[NewMessage], counter: TokenCounter
    ) -> list[StoredMessage]:
        """Their counts are remembered, since a client that stores nothing brings the same history every turn."""
        keys = [(counter.name, hash(orjson.dumps(message.body))) for message in earlier]
        tokens = {key: self._earlier_tokens.get(key, 0) for key in keys}
        unknown = {key: message for key, message in zip(keys, earlier, strict=True) if not tokens[key]}
        for key, counted in zip(unknown, await numbered(session.id, 0, list(unknown.values()), counter), strict=True):
            tokens[key] = self._earlier_tokens[key] = counted.tokens
        moment = now()
        return [
            StoredMessage(session.id, seq, each.body, tokens[key], counter.name, each.created_at or moment, each.status)
            for seq, (key, each) in enumerate(zip(keys, earlier, strict=True), session.last_seq + 1)
        ]

    async def _count_system(self, system: Message, counter: TokenCounter) -> int:
        key = (counter.name, hash(system["content"]))
        tokens = self._system_tokens.get(key)
        if tokens is None:
            tokens = await offload_if_large(len(system["content"]), lambda: counter.message(system))
            self._system_tokens[key] = tokens
        return tokens


def pins_after(session: Session, new: Sequence[StoredMessage], options: ContextOptions) -> tuple[Pin, ...]:
    """The instructions that open one of OpenAI's conversations stand for all of it, so they are pinned."""
    pins = session.pins
    if not session.last_seq and session.surface == "conversations":
        opening = takewhile(lambda message: message.role in INSTRUCTION_ROLES, new[:MAX_PINS])
        pins = tuple(Pin(message.seq, "manual") for message in opening)
    return notice(pins, new, options)


def _calls_joined(messages: list[StoredMessage]) -> list[StoredMessage]:
    """A conversation stores each call as an item of its own, but a provider wants parallel calls in one message."""
    joined: list[StoredMessage] = []
    for message in messages:
        body = message.body
        if "tool_calls" in body and joined and "tool_calls" in (last := joined[-1]).body and not body.get("content"):
            calls = last.body["tool_calls"] + body["tool_calls"]
            joined[-1] = replace(last, body=last.body | {"tool_calls": calls}, tokens=last.tokens + message.tokens)
        else:
            joined.append(message)
    return joined


def _check_results(recent: Sequence[StoredMessage], new: Sequence[StoredMessage]) -> None:
    """A new tool result must answer an open call. The builder would otherwise have to leave it out in silence."""
    if not any(message.role == "tool" for message in new):
        return
    start = next((i for i in reversed(range(len(recent))) if recent[i].role not in RESULT_ROLES), 0)
    waiting: list[str] = []
    for message in chain(recent[start:], new):
        if message.role not in RESULT_ROLES:
            waiting = [call.get("id") for call in message.body.get("tool_calls") or ()]
        elif message.body.get("tool_call_id") in waiting:
            waiting.remove(message.body["tool_call_id"])
        elif message.role == "tool" and message.seq >= new[0].seq:
            raise InvalidRequest(
                f"The tool result for `{message.body['tool_call_id'][:100]}` answers no open call. Results must "
                "follow the assistant message that made the call, one for each.",
                code="no_matching_tool_call",
                param="messages",
            )
