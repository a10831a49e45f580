"""The pipeline of one turn: claim the session, compose the prompt, ask the model, commit.

A turn's messages and its reply commit together or not at all. The one exception is a client that drops a stream after
it has received text: that text is kept, marked incomplete.

The pipeline knows no surface. One that stores rows of its own calls `answer`, and hands the rows to `commit`.
"""

import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from service.cache.keys import CacheRequest
from service.cache.responses import CacheOutcome, ResponseCache
from service.concurrency.cohorts import next_stage
from service.conversation.errors import Conflict, LongtalkError, Unavailable, UpstreamOverflow
from service.conversation.frozen import frozen
from service.conversation.messages import PRIVATE_FIELD, NewMessage, StoredMessage, body_of, text_of
from service.conversation.replies import Usage
from service.conversation.sessions import Caller, Session
from service.conversation.settings import Settings
from service.jobs.store import enqueue
from service.providers.assembly import has_cut_call
from service.providers.models import Models
from service.providers.tracing import traced
from service.storage.database import Database
from service.storage.idempotency import Idempotency, IdempotencyStore
from service.storage.leases import Lease, Leases
from service.storage.sessions import Sessions
from service.storage.writes import Stale, Write
from service.turns.committer import Committer
from service.turns.composer import Composer, Draft, pins_after
from service.turns.counting import numbered
from service.turns.fallbacks import Fallbacks
from service.turns.generation import CANCELLED, DROPPED, Generation, as_chunks, unless_gone
from service.turns.lookup_rounds import LookupRounds
from service.turns.metrics import Metrics
from service.turns.records import insert_turn
from service.turns.requests import Answer, ClientGone, Listener, Opening, TurnRequest, usage_view
from service.usage.ledger import Ledger, Savings

OVERFLOW_RETRIES = 3
"""Smaller prompts that are tried when a provider finds one too long. Each refusal corrects the model's window."""
NO_LISTENER = Listener()


@frozen
class AnsweredTurn:
    """A turn that has its reply, and is not stored yet."""

    request: TurnRequest
    draft: Draft
    outcome: CacheOutcome
    messages: list[StoredMessage]
    """All that it adds to the log, the reply last."""
    answer: Answer
    usage: Write
    began: float
    upstream_seconds: float


@frozen
class Turns:
    """Takes turns, and appends messages."""

    settings: Settings
    database: Database
    sessions: Sessions
    leases: Leases
    idempotency: IdempotencyStore
    models: Models
    composer: Composer
    committer: Committer
    cache: ResponseCache
    ledger: Ledger
    metrics: Metrics

    async def run(
        self, caller: Caller, session_id: str, request: TurnRequest, listener: Listener = NO_LISTENER
    ) -> Answer:
        """A whole turn on a stored session."""
        async with self.leases.hold(caller.tenant, session_id) as lease:

            async def take_turn() -> Answer:
                return await self.commit(lease, await self.answer(caller, lease, request, listener))

            return await self.once(request.idempotency, listener, take_turn)

    async def once(
        self, asked: Idempotency | None, listener: Listener, take_turn: Callable[[], Awaitable[Answer]]
    ) -> Answer:
        """Take the turn, or replay its first answer if the key has been used."""
        answer, replayed = await self.idempotency.once(asked, take_turn, streamed=listener.send is not None)
        if replayed and listener.begin:
            listener.begin(Opening(answer["session_id"], answer["message"]["seq"], answer["model"], answer["context"]))
        if replayed and listener.send:
            await listener.send(as_chunks(body_of(answer["message"]), answer["logprobs"], answer["finish_reason"]))
        return answer

    async def answer(self, caller: Caller, lease: Lease, request: TurnRequest, listener: Listener) -> AnsweredTurn:
        """The first half of a turn: get the reply."""
        if lease.session.paused:
            message = "This session is paused while a person answers. Append the message instead of taking a turn."
            raise Conflict(message, code="session_paused")
        _check_position(lease.session, request.expected_seq)
        if (request.user and not lease.session.user) or not lease.session.model:
            lease.session = await self._fill_in(lease.session, request)
        return await self._answer(caller, lease.session, request, listener)

    async def commit(self, lease: Lease, turn: AnsweredTurn, *writes: Write) -> Answer:
        """The second half: store the turn, together with `writes`."""
        await next_stage()
        session, draft = lease.session, turn.draft
        own = [
            insert_turn(session, turn.request, draft, turn.messages, turn.answer),
            turn.usage,
            *turn.outcome.writes,
            *self.idempotency.insert_answer(turn.request.idempotency, session, turn.answer),
        ]
        try:
            await self.committer.commit(
                lease,
                turn.messages,
                draft.pins,
                draft.options.context,
                [*own, *writes],
                shares=draft.prompt.shares,
                summarise=turn.request.summarise,
                cache_job=turn.outcome.needs_job,
            )
        except Stale:
            await self.database.write(turn.usage)
            raise
        self.metrics.stored(time.perf_counter() - turn.began - turn.upstream_seconds)
        return turn.answer

    async def run_unstored(
        self, caller: Caller, session: Session, request: TurnRequest, listener: Listener = NO_LISTENER
    ) -> Answer:
        """Answer from `session`, which need not be in the database, and keep nothing but the usage."""
        turn = await self._answer(caller, session, request, listener)
        await self.database.write(turn.usage)
        return turn.answer

    async def append(
        self,
        tenant: str,
        session_id: str,
        messages: Sequence[NewMessage],
        *,
        expected_seq: int | None = None,
        idempotency: Idempotency | None = None,
    ) -> list[dict[str, Any]]:
        """Store messages without calling a model, and give them as clients read them."""
        async with self.leases.hold(tenant, session_id) as lease:

            async def store() -> list[dict[str, Any]]:
                _check_position(lease.session, expected_seq)
                new = await self.number(lease.session, messages)
                views = [message.view() for message in new]
                await self.commit_messages(
                    lease, new, *self.idempotency.insert_answer(idempotency, lease.session, views)
                )
                return views

            return (await self.idempotency.once(idempotency, store))[0]

    async def number(self, session: Session, messages: Sequence[NewMessage]) -> list[StoredMessage]:
        """The messages as they will stand at the end of the session's log."""
        return await numbered(session.id, session.last_seq, messages, await self.models.counter(session.model))

    async def commit_messages(
        self, lease: Lease, new: Sequence[StoredMessage], *writes: Write, pin_instructions: bool = False
    ) -> None:
        """Store numbered messages, together with `writes`."""
        session = lease.session
        options = self.settings.options_for(session.tenant, session.options).context
        pins = await pins_after(session, new, options, pin_instructions)
        await self.committer.commit(lease, new, pins, options, writes)

    async def _fill_in(self, session: Session, request: TurnRequest) -> Session:
        """A session that was made without a model or a user takes those of the first turn to name them."""
        model = session.model or (await self.models.get(await self.models.name(request.model))).name
        jobs = [enqueue(session, "recount")] if session.last_seq and not session.model else []
        return await self.sessions.change(
            session, lambda now: {"model": model, "user": now.user or request.user}, *jobs
        )

    async def _answer(self, caller: Caller, session: Session, request: TurnRequest, listener: Listener) -> AnsweredTurn:
        began = time.perf_counter()
        session.check_user(request.user)
        draft, generation, outcome, fallbacks = await self._ask(caller, session, request, listener)
        upstream_seconds = time.perf_counter() - generation.made_at
        await next_stage()
        reply, report, hit = outcome.reply, draft.prompt.report, outcome.report["hit"]
        is_cut = reply.finish_reason in (DROPPED, CANCELLED) or has_cut_call(reply)
        said = NewMessage(reply.message, status="incomplete" if is_cut else "complete")
        asked = draft.earlier + draft.new
        messages = asked + await numbered(session.id, session.last_seq + len(asked), [said], draft.counter)
        answer = Answer(
            session_id=session.id,
            model=draft.model.name,
            message={key: value for key, value in messages[-1].view().items() if key != PRIVATE_FIELD},
            finish_reason=reply.finish_reason,
            usage=usage_view(Usage() if hit else generation.total_usage(reply.usage)),
            logprobs=reply.logprobs,
            cache=outcome.report,
            early_stop=generation.early_stop,
            fallback=fallbacks.report() if fallbacks else None,
            context=report,
        )
        trimmed, new_tokens = (
            report["full_history_tokens"] - draft.prompt.tokens,
            sum(each.tokens for each in draft.new),
        )
        saved = Savings(trimmed, hit, generation.stopped_tokens, new_tokens, report["tokens"]["background"])
        # A hit saves the call that this turn would have made, not the one that first gave the answer.
        used = replace(reply.usage, prompt_tokens=draft.prompt.tokens) if hit else reply.usage
        usage = self.ledger.entry(session, "chat", draft.model.name, used, caller.key_id, saved)
        self.metrics.answered(answer, upstream_seconds, summarises=draft.options.context.summarises)
        return AnsweredTurn(request, draft, outcome, messages, answer, usage, began, upstream_seconds)

    async def _ask(
        self, caller: Caller, session: Session, request: TurnRequest, listener: Listener
    ) -> tuple[Draft, Generation, CacheOutcome, Fallbacks | None]:
        """Compose and ask. While the client has had nothing, ask again: with a smaller prompt, or of a fallback."""
        overflows, fallbacks = 0, None
        while True:
            generation = None
            try:
                draft = await self.composer.compose(session, request)
                if listener.begin:
                    seq = session.last_seq + len(draft.earlier) + len(draft.new) + 1
                    listener.begin(Opening(session.id, seq, draft.model.name, draft.prompt.report, session.epoch))
                reader = draft.history_reader
                generation = LookupRounds(draft, listener, reader) if reader else Generation(draft, listener)
                outcome = await self._reply(caller, session, request, draft, generation, listener)
            except (LongtalkError, ClientGone) as error:
                if generation:
                    await self._record(caller, session, draft, generation.unanswered_usage())
                can_ask_again = not (generation and generation.has_spoken)
                if can_ask_again and isinstance(error, UpstreamOverflow) and overflows < OVERFLOW_RETRIES:
                    overflows += 1
                    continue
                if generation:
                    self.metrics.failed(error)
                if isinstance(error, ClientGone) or not can_ask_again:
                    raise
                fallbacks = fallbacks or await Fallbacks.of(self.models, request.model or session.model)
                overflows, request = 0, replace(request, model=fallbacks.advance(error))
            else:
                await self._record(caller, session, draft, draft.call.discarded)
                return draft, generation, outcome, fallbacks

    async def _record(self, caller: Caller, session: Session, draft: Draft, billed: Sequence[Usage]) -> None:
        """Record calls that gave no reply. They are billed whatever becomes of the turn."""
        for used in billed:
            with suppress(Unavailable):
                await self.ledger.record(session, "chat", draft.model.name, used, caller.key_id)

    async def _reply(
        self,
        caller: Caller,
        session: Session,
        request: TurnRequest,
        draft: Draft,
        generation: Generation,
        listener: Listener,
    ) -> CacheOutcome:
        generate = partial(traced, draft.model, session.id, generation.run)

        async def fresh_or_cached() -> CacheOutcome:
            if draft.options.cache.mode == "off":
                return CacheOutcome(await generate(), {"hit": False})
            outcome = await self.cache.answer(_cache_request(caller, session, request, draft), generate)
            if outcome.report["hit"] and listener.send:
                reply = outcome.reply
                await listener.send(as_chunks(reply.message, reply.logprobs, reply.finish_reason))
            return outcome

        try:
            return await unless_gone(listener.gone, fresh_or_cached)
        except ClientGone:
            gone = listener.gone
            begun = generation.so_far((gone and gone.done() and not gone.cancelled() and gone.result()) or DROPPED)
            if listener.send and text_of(begun.message):
                return CacheOutcome(begun, {"hit": False})
            raise


def _cache_request(caller: Caller, session: Session, request: TurnRequest, draft: Draft) -> CacheRequest:
    return CacheRequest(
        caller=caller,
        session=session,
        options=draft.options.cache,
        model=draft.model.name,
        system=draft.system,
        new=draft.new,
        params=request.params,
        output_cap=request.output_cap,
        background=request.background,
        follows_messages=bool(session.last_seq or draft.earlier),
        reaches_other_sessions=bool(session.user) and draft.options.context.recall_scope == "user",
        has_history_tool=draft.options.context.history_tool,
        parts=draft.prompt.part_ends,
        call=draft.call,
    )


def _check_position(session: Session, expected_seq: int | None) -> None:
    if expected_seq not in (None, session.last_seq):
        raise Conflict(
            f"`expected_seq` is {expected_seq}, but the session's last message is {session.last_seq}.",
            code="seq_mismatch",
            param="expected_seq",
        )
