"""Gathers what a prompt can be made of, and has the pure builder make it."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import takewhile

import orjson
from cachetools import LRUCache

from service.concurrency.cohorts import Cohorts, next_stage
from service.concurrency.offload import offload_if_large
from service.context.budget import plan_budget
from service.context.builder import build, loop_folded_through
from service.context.clipping import tokens_of
from service.context.fold_point import history_budget
from service.context.pins import notice
from service.context.tool_calls import arranged
from service.context.values import Prompt, PromptInputs
from service.context.window import EXCHANGE_ROLES, last_index_of
from service.conversation.frozen import frozen
from service.conversation.messages import INSTRUCTION_ROLES, RESULT_ROLES, Message, NewMessage, StoredMessage, text_of
from service.conversation.options import ContextOptions, Options
from service.conversation.replies import Call
from service.conversation.sessions import MAX_PINS, Pin, Session, now
from service.conversation.settings import Settings
from service.history_tool.lookups import HistoryReader
from service.history_tool.tool import with_history_tool
from service.profiles.profiles import Profiles
from service.providers.model import Model
from service.providers.models import Models
from service.recall.memory import Memory
from service.recall.turn import Turn
from service.summaries.store import SummaryStore
from service.tokens.counter import TokenCounter
from service.turns.counting import numbered
from service.turns.recent_messages import RecentMessageCache
from service.turns.requests import TurnRequest

MIN_RECENT_TOKENS = 2000
"""Even a tiny budget reads this much, to see how long replies run and what a follow-up refers to."""
CACHED_SYSTEM_COUNTS = 4096
"""System prompts whose token count is remembered; about 100 bytes each."""
CACHED_MESSAGE_COUNTS = 50_000
"""Resent messages whose token count is remembered: two of the longest histories in real use."""


@frozen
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
    inputs: PromptInputs
    """What the prompt was built from."""
    history_reader: HistoryReader | None
    """Given if the model is offered the history tool."""


class Composer:
    """Makes the draft of a turn: it loads history, summary and recalled passages, and builds the prompt."""

    def __init__(
        self,
        settings: Settings,
        models: Models,
        recent: RecentMessageCache,
        summaries: SummaryStore,
        memory: Memory,
        profiles: Profiles,
    ) -> None:
        self._settings = settings
        self._models = models
        self._recent = recent
        self._summaries = summaries
        self._memory = memory
        self._profiles = profiles
        self._cohorts = Cohorts()
        self._system_tokens: LRUCache[tuple[str, int], int] = LRUCache(CACHED_SYSTEM_COUNTS)
        self._earlier_tokens: LRUCache[tuple[str, int], int] = LRUCache(CACHED_MESSAGE_COUNTS)

    async def compose(self, session: Session, request: TurnRequest) -> Draft:
        await self._cohorts.join()
        options = self._settings.options_for(session.tenant, session.options, request.options)
        context = options.context
        model = await self._models.get(await self._models.name(request.model) if request.model else session.model)
        counter = model.counter

        ceiling = min(context.max_prompt_tokens or model.window, model.window)
        room = min(context.max_history_tokens, ceiling)
        unsummarised = session.history_tokens - session.summary_covered_tokens if request.keep_unsummarised else 0
        wanted = max(room, min(unsummarised, ceiling), MIN_RECENT_TOKENS)
        loaded = await self._recent.load(session, counter, history=wanted, prompt=max(ceiling, wanted))

        earlier = await self._earlier(session, request.earlier, counter) if request.earlier else []
        await next_stage()
        new = await numbered(session.id, session.last_seq + len(earlier), request.messages, counter)
        arrived = earlier + new
        await next_stage()
        recent, asked = arranged(loaded.messages + earlier, new, counter)
        pins = await pins_after(session, arrived, context, request.pin_instructions)
        known = loaded.pinned | {message.seq: message for message in earlier}

        budget = plan_budget(
            context,
            window=model.window,
            max_input=model.profile.max_input_tokens,
            max_output=model.profile.max_output_tokens,
            output_cap=request.output_cap,
            recent=recent,
            new=new,
        )
        system = self._settings.system_for(session.tenant, request.system, session.system)
        system_message: Message | None = {"role": "system", "content": system} if system else None
        system_tokens = await self._count_system(system_message, counter) if system_message else 0
        history_tokens = session.history_tokens + sum(message.tokens for message in earlier)
        pinned = [(pin, known[pin.seq]) for pin in pins if pin.seq in known]
        inputs = PromptInputs(
            strategy=context.strategy,
            budget=budget,
            system=system_message,
            system_tokens=system_tokens,
            recent=recent,
            unread=loaded.unread,
            new=asked,
            pinned=pinned,
            background=request.background,
            params=with_history_tool(request.params) if context.history_tool else request.params,
            history_tokens=history_tokens,
            keep_unsummarised=request.keep_unsummarised,
            compacted=request.compacted,
        )
        # Clipping costs by the character, and a run of spaces has a hundred of them to the token.
        work = len(request.background or "") + tokens_of(arrived) + sum(len(text_of(each.body)) for each in new) // 4
        if history_tokens > min(budget.history, budget.prompt):  # Clipping and folding may have to scan old results.
            work += loaded.result_tokens() + max(loaded.sizes, default=0) // 4
        await next_stage()
        if context.summarises:
            inputs = await self._with_memory(inputs, session, loaded.messages, pins, context, counter, work)
        await next_stage()
        prompt = await offload_if_large(work, lambda: build(inputs, counter))
        await next_stage()
        call = Call(
            prompt.messages,
            prompt.tokens,
            dict(inputs.params),
            request.output_cap,
            counter.name,
            prompt.part_ends,
            new_messages=len(asked),
            conversation=_conversation_key(session, request),
        )
        reader = None
        if context.history_tool:
            reader = HistoryReader(
                self._recent.log, self._memory, session, arrived, context.recall_scope == "user", counter
            )
        return Draft(model, counter, options, system, recent, earlier, new, pins, prompt, call, inputs, reader)

    async def _with_memory(
        self,
        inputs: PromptInputs,
        session: Session,
        stored: Sequence[StoredMessage],
        pins: Sequence[Pin],
        context: ContextOptions,
        counter: TokenCounter,
        work: int,
    ) -> PromptInputs:
        """With the profile, summary, kept words and recalled passages. In a tool loop they change only at a fold."""
        budget, fixed = inputs.budget, inputs.system_tokens + counter.overhead(inputs.params)
        profile = await self._profiles.shown(session, context, min(budget.history, budget.prompt - fixed), counter)
        if profile.part:
            inputs = replace(inputs, profile=profile.part)
            budget, fixed = replace(budget, history=budget.history - profile.part.tokens), fixed + profile.part.tokens
        log, steps_through = [*inputs.recent, *inputs.new], 0
        if log and log[-1].role in RESULT_ROLES:
            opened = log[last_index_of(log, len(log) - 1, EXCHANGE_ROLES)].seq
            steps_through = await offload_if_large(work, lambda: loop_folded_through(inputs, counter))
            summary = await self._summaries.within(session, max(opened - 1, steps_through - 1))
            session = replace(session, summary_through=summary.through_seq if summary else 0)
        else:
            summary = await self._summaries.current(session)
        if context.strategy != "memory":
            return replace(inputs, summary=summary)
        unsummarised_fits = inputs.history_tokens - session.summary_covered_tokens < budget.prompt - fixed
        room = history_budget(budget, fixed, inputs.pinned, inputs.history_tokens, inputs.new, inputs.background)
        room = room._replace(
            holds_all=room.holds_all and not (inputs.compacted and summary),
            holds_unsummarised=inputs.keep_unsummarised and unsummarised_fits,
        )
        found = await self._memory.recollect(Turn(session, stored, log, pins, room, steps_through), context, counter)
        found = await self._profiles.with_replacements(profile, found, session, counter)
        return replace(
            inputs, summary=summary, kept=found.kept, folded_through=found.folded_through, passages=found.passages
        )

    async def _earlier(
        self, session: Session, earlier: Sequence[NewMessage], counter: TokenCounter
    ) -> list[StoredMessage]:
        """The history that came with the call. Its counts are remembered, since a client may bring it every turn."""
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


def _conversation_key(session: Session, request: TurnRequest) -> str:
    """Forks share a prefix. A client that stores nothing has a new session each turn, but the same first message."""
    if session.last_seq or not request.earlier:
        return session.root_id
    return sha256(orjson.dumps([session.tenant, session.user, request.earlier[0].body])).hexdigest()[:32]


async def pins_after(
    session: Session, new: Sequence[StoredMessage], options: ContextOptions, pin_instructions: bool
) -> tuple[Pin, ...]:
    """The session's pins once `new` is stored."""
    pins = session.pins
    if pin_instructions and not session.last_seq:
        opening = takewhile(lambda message: message.role in INSTRUCTION_ROLES, new[:MAX_PINS])
        pins = tuple(Pin(message.seq, "manual") for message in opening)
    return await offload_if_large(sum(message.tokens for message in new), lambda: notice(pins, new, options))
