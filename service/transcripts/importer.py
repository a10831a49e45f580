"""Turns a stream of records into sessions: all of them or none."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from typing import Any

from service.concurrency.body_budget import BodyBudget
from service.concurrency.offload import offload_if_large
from service.context.pins import notice
from service.conversation.errors import InvalidRequest, LongtalkError, Unavailable
from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage
from service.conversation.options import ContextOptions
from service.conversation.sessions import MAX_PINS, Pin, Session, Summary, now
from service.jobs.store import enqueue
from service.profiles.importing import ImportedProfiles, match_sources
from service.profiles.profiles import uses_profile
from service.providers.model import Model
from service.services import Services
from service.storage.activity import reset_activity
from service.storage.log import insert_messages
from service.storage.paging import Paging
from service.storage.sessions import blank_session
from service.storage.staging import Stage, sweep_imports
from service.storage.summaries import insert_summary, summary_columns
from service.storage.writes import Template, Write
from service.summaries import policy
from service.summaries.transfer import ImportedSummary
from service.tokens.counter import TokenCounter
from service.transcripts.line_batches import LineBatches
from service.transcripts.records import BadLine, MessageRecord, Record, SessionRecord, parse_record

UNASKED_SUMMARY_TOKENS = 200_000
"""The most history that an import sends to the summariser without being told to."""


@frozen
class Imported:
    sessions: list[str]
    messages: int
    summaries_queued: int
    summaries_put_off: int
    unsummarised_tokens: int


class _Draft:
    """One session, as its messages arrive."""

    def __init__(
        self, head: SessionRecord, line: int, session: Session, options: ContextOptions, counter: TokenCounter
    ):
        self.blank = self.session = session
        self.line = line
        self.options = options
        self.profile = head.profile
        self.matches: dict[str, bool] = {}
        """For the profile's entries whose messages have arrived."""
        self._head = head
        self._counter = counter
        self._is_export = head.last_seq is not None
        self._given_pins = {seq: list(pins) for seq, pins in groupby(_sorted_pins(head), key=lambda pin: pin.seq)}
        self._summary = ImportedSummary(head.summary, session.created_at) if head.summary else None

    def add(self, records: Sequence[tuple[int, MessageRecord]]) -> list[StoredMessage]:
        session, counter, moment = self.session, self._counter, now()
        stored: list[StoredMessage] = []
        pins = list(session.pins)
        for line, record in records:
            seq, new = self._next_seq(line, record, stored[-1].seq if stored else session.last_seq), record.to_new()
            tokens, written = counter.message(new.body), new.created_at or moment
            stored.append(StoredMessage(session.id, seq, new.body, tokens, counter.name, written, new.status))
            if given := self._given_pins.get(seq) or ([Pin(seq, "manual")] if record.pinned else []):
                pins += given
                if sum(pin.reason == "manual" for pin in pins) > MAX_PINS or len(pins) > 2 * MAX_PINS:
                    raise BadLine(line, f"a session can have {MAX_PINS} pinned messages")
        if self.profile:
            self.matches |= match_sources(self.profile, stored)
        if self._summary:
            self._summary.count(stored)
        # An export's pins are complete: noticing again would bring back those that the user took away.
        noticed = tuple(pins) if self._is_export else notice(tuple(pins), stored, self.options)
        self.session = session.with_messages(stored, noticed)
        return stored

    def finish(self) -> Summary | None:
        last_seq = max(self.session.last_seq, self._head.last_seq or 0)
        self.session = replace(self.session, last_seq=last_seq)
        if self._summary is None:
            return None
        summary = self._summary.finish(self._counter)
        if summary.through_seq > last_seq:
            raise BadLine(self.line, f"the summary reaches message {summary.through_seq}, but the last is {last_seq}")
        self.session = replace(self.session, **summary_columns(summary))
        return summary

    def _next_seq(self, line: int, record: MessageRecord, last: int) -> int:
        """An export keeps the gaps that erasing left, since its pins and summary count by them."""
        if self._head.last_seq is None or record.seq is None:
            return last + 1
        if type(record.seq) is not int or not last < record.seq <= self._head.last_seq:
            raise BadLine(line, f"`seq` must be above {last} and at most `last_seq`, {self._head.last_seq}")
        return record.seq


class Import:
    def __init__(self, services: Services, tenant: str, bodies: BodyBudget) -> None:
        self._services = services
        self._bodies = bodies
        self._settings = services.settings
        self._tenant = tenant
        self._stage = Stage(services.database)
        self._models: dict[str, Model | None] = {}
        self._draft: _Draft | None = None
        self._lines = self._messages = self._unsummarised = 0
        self._ids: list[str] = []
        self._external_ids: set[str] = set()
        self._index_jobs: list[Write] = []
        self._summary_jobs: list[Write] = []
        self._profiles = ImportedProfiles()
        self._by_user: dict[str | None, Session] = {}
        self._finished: list[Session] = []
        self._summary_writes: list[Write] = []

    async def run(
        self, body: AsyncIterator[bytes], *, summarise: bool | None, confirm: Callable[[], Awaitable[None]]
    ) -> Imported:
        """`confirm` is called last, and raises if the import is no longer wanted."""
        await sweep_imports(self._services.database)
        try:
            batches = LineBatches(body, self._settings.max_body_bytes)
            while not batches.ended:
                await self._take_batch(batches.next_batch())
            await self._finish_draft()
            if not self._ids:
                raise InvalidRequest("There is no session to import.", code=BadLine.code)
            await self._store([])
            if summarise is None:
                summarise = self._unsummarised <= UNASKED_SUMMARY_TOKENS
            queued = self._summary_jobs if summarise else []
            resets = reset_activity(list(self._by_user.values()))
            await confirm()
            await self._stage.publish(*_batched([*self._index_jobs, *queued, *self._profiles.writes()]), *resets)
        except Exception:
            with suppress(Unavailable):
                await self._stage.discard()
            raise
        put_off = len(self._summary_jobs) - len(queued)
        return Imported(self._ids, self._messages, len(queued), put_off, self._unsummarised)

    async def _take_batch(self, parts: AsyncIterator[bytes]) -> None:
        with ExitStack() as in_use:
            lines = await self._bodies.read(parts, in_use)
            await self._take(await offload_if_large(len(lines), partial(self._parse, lines)))

    def _parse(self, lines: bytes) -> list[Record]:
        records = []
        for raw in lines.split(b"\n"):
            self._lines += 1
            if raw.strip():
                records.append(parse_record(raw, self._lines, self._settings))
        return records

    async def _take(self, records: Sequence[Record]) -> None:
        stored: list[StoredMessage] = []
        for are_heads, group in groupby(records, key=lambda record: record.session is not None):
            run = list(group)
            if are_heads:
                for record in run:
                    await self._finish_draft()
                    self._draft = await self._begin(record.session or SessionRecord(), record.line)
            elif self._draft is None:
                raise BadLine(run[0].line, "a message comes before any session")
            else:
                messages = [(record.line, record.message) for record in run if record.message]
                size = sum(len(str(message.content)) + 100 for _, message in messages)
                stored += await offload_if_large(size, partial(self._draft.add, messages))
            # Small sessions are counted in the loop, so let other requests in between them.
            await asyncio.sleep(0)
        await self._store(stored)

    async def _begin(self, head: SessionRecord, line: int) -> _Draft:
        models = self._services.models
        try:
            model = await models.name(head.model)
        except LongtalkError as error:
            raise BadLine(line, f"{error.message} An import can name another with --model.") from None
        if (name := head.external_id) is not None:
            if name in self._external_ids or await self._services.sessions.page(
                self._tenant, Paging(1), external_id=name
            ):
                raise BadLine(line, "another session has this `external_id`. Erase that one, or leave the id out.")
            self._external_ids.add(name)
        columns = {"surface", "system", "user", "metadata", "title", "external_id", "paused", "created_at"}
        values = head.model_dump(include=columns, exclude_none=True)
        session = blank_session(self._tenant, model, options=head.layer(), **values)
        options = self._settings.options_for(self._tenant, session.options).context
        return _Draft(head, line, session, options, await models.counter(model))

    async def _finish_draft(self) -> None:
        draft, self._draft = self._draft, None
        if draft is None:
            return
        summary, session = draft.finish(), draft.session
        self._ids.append(session.id)
        self._finished.append(session)
        self._by_user[session.user] = session
        if draft.profile:
            try:
                self._profiles.add(session, draft.profile, draft.matches)
            except InvalidRequest as error:
                raise BadLine(draft.line, error.message) from None
        if summary:
            self._summary_writes += insert_summary(session, summary, "manual", summary.chapters)
        is_recalled = uses_profile(session, draft.options)
        if is_recalled or self._services.memory.index_due(draft.blank, session.last_seq, draft.options):
            self._index_jobs.append(enqueue(session, "index"))
        if draft.options.summarises and await self._summary_is_due(session, draft.options):
            self._summary_jobs.append(enqueue(session, "summary"))
            self._unsummarised += session.history_tokens - session.summary_covered_tokens

    async def _summary_is_due(self, session: Session, options: ContextOptions) -> bool:
        # A provider that is out of reach is asked once, not for every session. The job then decides for itself.
        if session.model not in self._models:
            self._models[session.model] = None
            with suppress(LongtalkError):
                self._models[session.model] = await self._services.models.get(session.model)
        model = self._models[session.model]
        if model is None:
            return policy.is_due(self._settings, session, 0)
        shares = policy.standing_shares(self._settings, session, options, model)
        return policy.is_due(self._settings, session, shares.recent, policy.room_of(shares))

    async def _store(self, stored: Sequence[StoredMessage]) -> None:
        if touched := self._finished + ([self._draft.session] if self._draft else []):
            await self._stage.store(touched, *insert_messages(self._tenant, stored), *_batched(self._summary_writes))
        self._messages += len(stored)
        self._finished, self._summary_writes = [], []


def _sorted_pins(head: SessionRecord) -> list[Pin]:
    return sorted((Pin(pin.seq, pin.reason, pin.topic) for pin in head.pins), key=lambda pin: pin.seq)


def _batched(writes: Sequence[Write]) -> list[Write]:
    """One statement for all writes of a kind, so that a commit stays short however many sessions it has."""
    rows: defaultdict[Template, list[dict[str, Any]]] = defaultdict(list)
    for write in writes:
        rows[write.template] += [write.params] if isinstance(write.params, dict) else write.params
    return [Write(template, params) for template, params in rows.items()]
