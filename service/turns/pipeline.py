"""The way of one turn, for every surface: claim the session, compose, ask the model, commit, answer.

A turn's messages and its reply commit together or not at all. The one exception is a client that drops a stream after
it has received text: that text is kept, marked incomplete.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from service.cache.responses import Outcome, Question, ResponseCache
from service.conversation.errors import Conflict, LongtalkError, Unavailable, UpstreamOverflow
from service.conversation.messages import NewMessage, StoredMessage, body_of, text_of
from service.conversation.replies import Usage
from service.conversation.sessions import Caller, Session
from service.conversation.settings import Settings
from service.jobs.store import enqueue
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
from service.turns.generation import DROPPED, Generation, as_chunks, unless_gone
from service.turns.metrics import Metrics
from service.turns.records import insert_turn
from service.turns.requests import Answer, ClientGone, Listener, Opening, TurnRequest, usage_view
from service.usage.ledger import Ledger, Savings

OVERFLOW_RETRIES = 3
NOBODY = Listener()

ExtraWrites = Callable[[Session, Sequence[StoredMessage]], Sequence[Write]]
"""More to commit with these messages."""


@dataclass(frozen=True, slots=True)
class _Answered:
    draft: Draft
    outcome: Outcome
    stored: list[StoredMessage]
    answer: Answer
    booking: Write
    upstream_seconds: float


@dataclass(frozen=True, slots=True)
class Turns:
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

    async def run(self, caller: Caller, session_id: str, request: TurnRequest, listener: Listener = NOBODY) -> Answer:
        async with self.leases.hold(caller.tenant, session_id) as lease:
            first: Answer | None = await self.idempotency.find(request.idempotency)
            if first is None:
                return await self.run_held(caller, lease, request, listener)
        return await self.replay(first, listener)

    async def run_held(self, caller: Caller, lease: Lease, request: TurnRequest, listener: Listener) -> Answer:
        """The turn itself, for a caller that holds the lease and has looked for a replay."""
        began = time.perf_counter()
        _check_position(lease.session, request.expected_seq)
        if (request.user and not lease.session.user) or not lease.session.model:
            lease.session = await self._completed(lease.session, request)
        session = lease.session
        done = await self._answer(caller, session, request, listener)
        draft = done.draft
        writes = [
            insert_turn(session, request, draft, done.stored, done.answer),
            done.booking,
            *done.outcome.writes,
            *self.idempotency.insert_answer(request.idempotency, session, done.answer),
            *(request.also(session, done.stored, done.answer) if request.also else ()),
        ]
        try:
            await self.committer.commit(
                lease,
                done.stored,
                draft.pins,
                draft.options.context,
                writes,
                shares=draft.prompt.shares,
                cache_job=done.outcome.owes_job,
            )
        except Stale:
            await self.database.write(done.booking)
            raise
        self.metrics.stored(time.perf_counter() - began - done.upstream_seconds)
        return done.answer

    async def run_unstored(
        self, caller: Caller, session: Session, request: TurnRequest, listener: Listener = NOBODY
    ) -> Answer:
        """Answer from `session`, which need not be in the database, and keep nothing but the usage."""
        done = await self._answer(caller, session, request, listener)
        await self.database.write(done.booking)
        return done.answer

    async def replay(self, answer: Answer, listener: Listener) -> Answer:
        if listener.begin:
            listener.begin(Opening(answer["session_id"], answer["message"]["seq"], answer["model"], answer["context"]))
        if listener.send:
            await listener.send(as_chunks(body_of(answer["message"]), answer["logprobs"], answer["finish_reason"]))
        return answer

    async def append(
        self,
        tenant: str,
        session_id: str,
        messages: Sequence[NewMessage],
        *,
        expected_seq: int | None = None,
        idempotency: Idempotency | None = None,
        also: ExtraWrites = lambda *_: (),
    ) -> list[dict[str, Any]]:
        """Store messages without calling a model, and give them as clients read them."""
        async with self.leases.hold(tenant, session_id) as lease:
            if first := await self.idempotency.find(idempotency):
                return cast(list[dict[str, Any]], first)
            _check_position(lease.session, expected_seq)

            def writes(session: Session, new: Sequence[StoredMessage]) -> list[Write]:
                views = [message.view() for message in new] if idempotency else None
                return [*self.idempotency.insert_answer(idempotency, session, views), *also(session, new)]

            return [message.view() for message in await self.append_held(lease, messages, writes)]

    async def append_held(self, lease: Lease, messages: Sequence[NewMessage], also: ExtraWrites) -> list[StoredMessage]:
        session = lease.session
        options = self.settings.options_for(session.tenant, session.options).context
        new = await numbered(session.id, session.last_seq, messages, await self.models.counter(session.model))
        await self.committer.commit(lease, new, pins_after(session, new, options), options, also(session, new))
        return new

    async def _completed(self, session: Session, request: TurnRequest) -> Session:
        """OpenAI's conversations are made without a model or a user, and take those of the first turn to name them."""
        model = session.model or (await self.models.get(await self.models.name(request.model))).name
        owed = [enqueue(session, "recount")] if session.last_seq and not session.model else []
        return await self.sessions.change(
            session, lambda now: {"model": model, "user": now.user or request.user}, *owed
        )

    async def _answer(self, caller: Caller, session: Session, request: TurnRequest, listener: Listener) -> _Answered:
        retries = 0
        while True:
            draft = await self.composer.compose(session, request)
            if listener.begin:
                seq = session.last_seq + len(draft.earlier) + len(draft.new) + 1
                listener.begin(Opening(session.id, seq, draft.model.name, draft.prompt.report))
            generation, asked_at = Generation(draft, listener), time.perf_counter()
            try:
                outcome = await self._reply(caller, session, request, draft, generation, listener)
                break
            except (LongtalkError, ClientGone) as error:
                if generation.begun:
                    with suppress(Unavailable):
                        used = generation.so_far().usage
                        await self.ledger.record(session, "chat", draft.model.name, used, caller.key_id)
                if generation.begun or not isinstance(error, UpstreamOverflow) or retries == OVERFLOW_RETRIES:
                    self.metrics.failed(error)
                    raise
                retries += 1

        upstream_seconds = time.perf_counter() - asked_at
        reply, report, hit = outcome.reply, draft.prompt.report, outcome.report["hit"]
        said = NewMessage(reply.message, status="incomplete" if reply.finish_reason == DROPPED else "complete")
        asked = draft.earlier + draft.new
        stored = asked + await numbered(session.id, session.last_seq + len(asked), [said], draft.counter)
        answer = Answer(
            session_id=session.id,
            model=draft.model.name,
            message=stored[-1].view(),
            finish_reason=reply.finish_reason,
            usage=usage_view(Usage() if hit else reply.usage),
            logprobs=reply.logprobs,
            cache=outcome.report,
            early_stop=generation.early_stop,
            context=report,
        )
        saved = Savings(report["full_history_tokens"] - draft.prompt.tokens, hit, generation.stopped_tokens)
        # A hit saves the call that this turn would have made, not the one that first gave the answer.
        used = replace(reply.usage, prompt_tokens=draft.prompt.tokens) if hit else reply.usage
        booking = self.ledger.entry(session, "chat", draft.model.name, used, caller.key_id, saved)
        self.metrics.answered(answer, upstream_seconds, summarises=draft.options.context.summarises)
        return _Answered(draft, outcome, stored, answer, booking, upstream_seconds)

    async def _reply(
        self,
        caller: Caller,
        session: Session,
        request: TurnRequest,
        draft: Draft,
        generation: Generation,
        listener: Listener,
    ) -> Outcome:
        generate = partial(traced, draft.model, session.id, generation.run)

        async def fresh_or_cached() -> Outcome:
            if draft.options.cache.mode == "off":
                return Outcome(await generate(), {"hit": False})
            outcome = await self.cache.answer(_question(caller, session, request, draft), generate)
            if outcome.report["hit"] and listener.send:
                reply = outcome.reply
                await listener.send(as_chunks(reply.message, reply.logprobs, reply.finish_reason))
            return outcome

        try:
            return await unless_gone(listener.gone, fresh_or_cached)
        except ClientGone:
            begun = generation.so_far()
            if listener.send and text_of(begun.message):
                return Outcome(begun, {"hit": False})
            raise


def _question(caller: Caller, session: Session, request: TurnRequest, draft: Draft) -> Question:
    return Question(
        caller=caller,
        session=session,
        options=draft.options.cache,
        model=draft.model.name,
        system=draft.system,
        new=draft.new,
        params=request.params,
        output_cap=request.output_cap,
        background=request.background,
        # "Why?" leans on what came before, even when none of that fitted the prompt.
        has_history=bool(session.last_seq or draft.earlier or draft.prompt.report["tokens"]["recalled"]),
        call=draft.call,
    )


def _check_position(session: Session, expected_seq: int | None) -> None:
    if expected_seq not in (None, session.last_seq):
        raise Conflict(
            f"`expected_seq` is {expected_seq}, but the session's last message is {session.last_seq}.",
            code="seq_mismatch",
            param="expected_seq",
        )
