"""Recognises a history that a client sends again, so that only its new messages are read, counted and stored.

Each reply leaves a checkpoint: the digest of the dialogue through it. A request goes on from its newest checkpoint.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import orjson
from cachetools import LRUCache

from service.concurrency.offload import offload_if_large
from service.conversation.errors import NotFound
from service.conversation.frozen import frozen
from service.conversation.messages import NewMessage, StoredMessage, calls_of
from service.conversation.sessions import Session, Surface
from service.histories.branches import Place
from service.histories.checkpoints import REMEMBERED_ENDS, Checkpoint, Checkpoints, Sender
from service.histories.digests import Digests, canonical_form, has_unseen_text, visible_text
from service.histories.tables import checkpoints
from service.storage.log import MessageLog
from service.storage.sessions import Sessions
from service.storage.writes import Write, insert_rows
from service.turns.requests import TurnRequest

# The work for one entry, in the unit of `offload_if_large`: characters that are tokenised in the same time.
HASHING_COST = 4
READING_COST = 100


@frozen
class Resent:
    """A whole dialogue as a client sent it. Only the part that is not recognised is ever read."""

    surface: Surface
    entries: Sequence[Any]
    last_reply: int
    """Where the newest reply begins in `entries`, or 0."""
    read: Callable[[int], list[NewMessage]]
    """Checks the entries from that one on, and gives their messages."""
    base: Place | None = None
    """What the entries follow."""


@frozen
class Recognised:
    """A resent dialogue, split into the part that is stored and the part that is new."""

    sender: Sender
    known: Checkpoint
    """Where the stored part ends."""
    read: list[NewMessage]
    digests: Digests
    """Of `read`."""
    stored: int = 0
    """How many of `read` are stored."""
    newest_is_known: bool = True
    """Whether the newest reply has a checkpoint, even one whose session may not be continued."""
    reshaped: bool = False
    """Its newest reply is known, but what leads up to it is not. Such a client is likely to do so again."""

    def applied_to(self, request: TurnRequest) -> TurnRequest:
        """What follows the last reply is to be answered. The rest is history."""
        marks, read = self.digests.marks, self.read
        cut = max(min(marks[-1].at + 1 if marks else 0, len(read) - 1), self.stored)
        earlier, messages = read[self.stored : cut], read[cut:]
        return replace(request, earlier=earlier, messages=messages, keep_unsummarised=True, summarise=not self.reshaped)

    def answered(self, session: Session, new: Sequence[StoredMessage]) -> tuple[list[Write], str, Checkpoint]:
        """The rows for the new replies, and the digest and checkpoint of the last. Call it once."""
        reply, known = new[-1], self.known
        characters = len(visible_text(reply.body)) + sum(len(call.id or "") for call in calls_of(reply.body))
        written = known.written + max(characters, 1)
        unseen = known.unseen or any(has_unseen_text(message.body) for message in new)
        own = {"tenant": session.tenant, "session_id": session.id, "epoch": session.epoch, "system": self.sender.system}
        rows = [
            own
            | {"seq": new[mark.at - self.stored].seq, "digest": mark.digest, "before": mark.before, "step": mark.step}
            | {"written": written if mark.at == len(self.read) else known.written, "unseen": unseen}
            for mark in self.digests.extend([reply.body]).marks
            if mark.at >= self.stored
        ]
        end = Checkpoint(Place(session.id, reply.seq, session.epoch), written, unseen)
        return insert_rows(checkpoints, rows), self.digests.digest, end


class Recogniser:
    """Finds how much of a resent dialogue is stored, and where."""

    def __init__(self, known: Checkpoints, sessions: Sessions, log: MessageLog) -> None:
        self._checkpoints = known
        self._sessions = sessions
        self._log = log
        self._digests: LRUCache[bytes, str] = LRUCache(REMEMBERED_ENDS)
        """The digest of each recent request's dialogue, by the hash of its entries as they were sent."""

    async def recognise(self, sender: Sender, resent: Resent) -> Recognised:
        seed = hashlib.sha256(orjson.dumps((sender.tenant, resent.surface, sender.user, resent.base))).hexdigest()
        before, whole = await offload_if_large(len(resent.entries) * HASHING_COST, lambda: _as_sent(seed, resent))
        found = None
        if resent.last_reply and (digest := self._digests.get(before)):
            # The usual case: the last request again, with its reply and something new.
            read, digests = await _read(resent, resent.last_reply, Digests(seed, digest))
            is_followed = len(read) > 1 and digests.marks and digests.marks[0].at == 0
            known = await self._checkpoints.find(sender, digests.marks[0]) if is_followed else None
            if known and known.place:
                found = Recognised(sender, known, read, digests, 1)
        found = found or await self._search(sender, resent, seed)
        self._digests[whole] = found.digests.digest
        return found

    async def _search(self, sender: Sender, resent: Resent, seed: str) -> Recognised:
        read, digests = await _read(resent, 0, Digests(seed, seed))
        marks = [mark for mark in digests.marks if mark.at < len(read) - 1]
        found = Recognised(sender, Checkpoint(resent.base), read, digests)
        # The replies before a known one are known too, so the newest is found by halving.
        low, high = 0, len(marks)
        while low < high:
            middle = high - 1 if high == len(marks) else (low + high) // 2
            if not (known := await self._checkpoints.find(sender, marks[middle])):
                high = middle
                continue
            low, stored = middle + 1, marks[middle].at + 1 if known.place else 0
            found = replace(found, known=known if known.place else replace(known, place=resent.base), stored=stored)
        found = replace(found, newest_is_known=low == len(marks))
        if found.newest_is_known or len(marks) < 2:
            return found

        # A client that sends only its newest messages. Its session holds more, so only a `user` may go on with it.
        same_step, window = await self._checkpoints.after_step(sender, marks[-1]), read[: marks[-1].at + 1]
        for known in same_step if sender.user else ():
            if known.place and await self._ends_with(sender.tenant, known.place, window):
                return replace(found, known=known, stored=len(window))
        return replace(found, reshaped=bool(same_step))

    async def _ends_with(self, tenant: str, place: Place, window: Sequence[NewMessage]) -> bool:
        try:
            session = await self._sessions.get(tenant, place.session_id)
        except NotFound:
            return False
        held = await self._log.read(session, through=place.seq, limit=len(window), newest_first=True)
        pairs = zip(held, reversed(window), strict=False)
        return len(held) == len(window) and await offload_if_large(
            len(window) * READING_COST, lambda: all(canonical_form(a.body) == canonical_form(b.body) for a, b in pairs)
        )


def _as_sent(seed: str, resent: Resent) -> tuple[bytes, bytes]:
    """Hashes of the entries before the last reply and of all, at the speed of C rather than message by message."""
    cut = resent.last_reply
    hashed = hashlib.sha256(seed.encode())
    if cut:
        hashed.update(memoryview(orjson.dumps(resent.entries[:cut]))[1:-1])
        hashed.update(b",")
    before = hashed.digest()
    hashed.update(memoryview(orjson.dumps(resent.entries[cut:]))[1:-1])
    hashed.update(b",")
    return before, hashed.digest()


async def _read(resent: Resent, start: int, digests: Digests) -> tuple[list[NewMessage], Digests]:
    """The messages from the entry at `start` on, and `digests` extended by them."""

    def work() -> tuple[list[NewMessage], Digests]:
        messages = resent.read(start)
        return messages, digests.extend(message.body for message in messages)

    return await offload_if_large((len(resent.entries) - start) * READING_COST, work)
