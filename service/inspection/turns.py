"""Reads a session's past turns: how their prompts grew, and the prompt that one of them sent."""

from collections.abc import Mapping
from typing import Any, Literal

from sqlalchemy import func

from service.concurrency.offload import offload_if_large
from service.context.replay import foreign_places, quoted_seqs, ranges_read, replay
from service.conversation.errors import LongtalkError, NotFound
from service.conversation.frozen import frozen
from service.conversation.messages import Message, StoredMessage
from service.conversation.prompt_parts import PartName, join_parts
from service.conversation.sessions import Session, Summary
from service.profiles.profiles import render
from service.services import Services
from service.storage.database import AnyRow
from service.storage.lineage import in_log, log_range
from service.storage.schema import turns
from service.turns.records import system_mark

Caveat = Literal[
    "erased", "summary_gone", "profile_changed", "system_changed", "background", "history_tool", "model_unavailable"
]

SYSTEM_PLACEHOLDER = "[this turn's system prompt is not stored]"

Report = Mapping[str, Any]


@frozen
class PastPrompt:
    """A past turn's prompt, and why it may differ from what was sent."""

    messages: list[Message]
    """In the provider's shape."""
    parts: dict[PartName, list[Message]]
    """The same prompt before that shaping, which can merge neighbours."""
    caveats: list[Caveat]


@frozen
class Inspector:
    services: Services
    session: Session

    async def turn(self, seq: int) -> AnyRow:
        if found := await self.services.log.read_turns(self.session, after=seq - 1, through=seq, limit=1):
            return found[0]
        raise NotFound(f"No turn of this session ended at message {seq}.", code="turn_not_found")

    async def sample(self, most: int) -> tuple[list[AnyRow], int]:
        """At most `most` turns spread evenly over the log, the first and last among them, and the number of all."""
        log, read = self.services.log, self.services.database.execute
        first = await log.read_turns(self.session, limit=1)
        if not first:
            return [], 0
        (last,) = await log.read_turns(self.session, limit=1, newest_first=True) or first
        start = first[0].seq
        stride = (last.seq - start) // (most - 1) + 1
        later, wanted = in_log(turns), log_range(self.session, after=start)
        stretches = later.with_only_columns(func.max(turns.c.seq), func.count())
        ends = await read(stretches.group_by((turns.c.seq - start - 1) // stride), **wanted)
        chosen = await read(later.where(turns.c.seq.in_([seq for seq, _ in ends])).order_by(turns.c.seq), **wanted)
        return [first[0], *chosen], 1 + sum(count for _, count in ends)

    async def prompt(self, turn: AnyRow) -> PastPrompt:
        """Made from what is stored now, so erased text cannot come back through it."""
        record, session = turn.record, self.session
        report = record["context"]
        own = await self._own_messages(report)
        found = own | await self._foreign_messages(report)
        summary = await self.summary(turn)
        counter = await self.services.models.counter(record["model"])
        in_force = self.services.settings.system_for(session.tenant, session.system)
        named = report.get("profile", ())
        entries = (
            await self.services.profiles.store.with_ids(session.tenant, session.user or "", named) if named else []
        )
        entries = [each for each in entries if not (each.by_hand and each.said_at > turn.created_at)]
        profile = render(entries) if entries else None
        same_system = record["system_mark"] == system_mark(in_force)
        system = {"role": "system", "content": in_force if same_system else SYSTEM_PLACEHOLDER}
        parts = await offload_if_large(
            sum(each.tokens for each in found.values()),
            lambda: replay(report, system=system, messages=found, summary=summary, counter=counter, profile=profile),
        )
        messages, _ = join_parts(parts)
        shaped = await self._shaped(record["model"], messages)

        # Ranges can span messages that were erased before the turn, so a gap counts only after a later erase.
        lost = record["epoch"] != session.epoch and _has_gaps(report, {each.seq for each in own.values()})
        caveats: dict[Caveat, Any] = {
            "erased": lost or len(found) - len(own) < len(foreign_places(report)),
            "summary_gone": report["tokens"]["summary"] and not summary,
            "profile_changed": len(entries) < len(named),
            "system_changed": report["tokens"]["system"] and not same_system,
            "background": report["tokens"]["background"],
            "history_tool": report.get("history_tool", {}).get("lookups"),
            "model_unavailable": shaped is None,
        }
        return PastPrompt(
            messages if shaped is None else shaped,
            parts,
            [caveat for caveat, applies in caveats.items() if applies],
        )

    async def _own_messages(self, report: Report) -> dict[str, StoredMessage]:
        log = self.services.log
        found = await log.at(self.session, quoted_seqs(report))
        for first, last in ranges_read(report):
            found += await log.read(self.session, after=first - 1, through=last, limit=last - first + 1)
        return {message.id: message for message in sorted(found, key=lambda message: message.seq)}

    async def _foreign_messages(self, report: Report) -> dict[str, StoredMessage]:
        wanted: dict[str, set[int]] = {}
        for owner, seq in foreign_places(report):
            wanted.setdefault(owner, set()).add(seq)
        found: list[StoredMessage] = []
        for owner, seqs in wanted.items():
            try:
                other = await self.services.sessions.get(self.session.tenant, owner)
            except NotFound:
                continue
            found += await self.services.log.at(other, seqs)
        return {message.id: message for message in found}

    async def summary(self, turn: AnyRow) -> Summary | None:
        """The turn's summary. An erase or a fork frees version numbers, so it must be older than the turn."""
        version = turn.record["context"]["summary_version"]
        if version is None:
            return None
        if turn.session_id == self.session.id and turn.record["epoch"] == self.session.epoch:
            return await self.services.summaries.version(self.session.id, version)
        for owner in {turn.session_id, self.session.id}:
            if summary := await self.services.summaries.version(owner, version, written_by=turn.created_at):
                return summary
        return None

    async def _shaped(self, model: str, messages: list[Message]) -> list[Message] | None:
        try:
            return (await self.services.models.get(model)).format(messages)
        except LongtalkError:
            return None


def _has_gaps(report: Report, present: set[int]) -> bool:
    verbatim = (seq for first, last in ranges_read(report) for seq in range(first, last + 1))
    return not present.issuperset([*verbatim, *quoted_seqs(report)])
