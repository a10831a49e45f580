"""Profiles as turns, the worker and the routes use them."""

from collections.abc import Sequence

from cachetools import LRUCache

from service.context.frames import frame
from service.conversation.frozen import frozen
from service.conversation.messages import Message, Passage, text_of
from service.conversation.options import ContextOptions
from service.conversation.prompt_parts import ProfilePart
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.jobs.store import enqueue
from service.profiles.entries import Entry
from service.profiles.progress import ProgressStore, note_activity
from service.profiles.store import MOST_READ, ProfileStore
from service.recall.recollector import Recollection
from service.storage.database import Database
from service.storage.log import MessageLog
from service.storage.writes import Write
from service.tokens.counter import TokenCounter

_SHARE = 8
"""The profile takes at most an eighth of the room for history."""
_LEAST_SHARE, _MOST_SHARE = 100, 1500
"""Tokens. Under a small budget it gets room for three entries, if that is at most half; the most is about 60."""
_PARTS_CACHED = 500


@frozen
class Shown:
    """What a turn's prompt gets of a profile."""

    part: ProfilePart | None = None
    is_whole: bool = True

    @property
    def tokens(self) -> int:
        return self.part.tokens if self.part else 0


def uses_profile(session: Session, options: ContextOptions) -> bool:
    return options.recall_scope == "user" and options.strategy == "memory" and session.user is not None


def render(entries: Sequence[Entry]) -> Message:
    """Oldest first, so that the later of two that disagree is read last."""
    ordered = sorted(entries, key=lambda each: (each.said_at, each.id))
    return {"role": "user", "content": frame("user_profile", "\n".join(map(_line, ordered)))}


class Profiles:
    def __init__(self, settings: Settings, database: Database, log: MessageLog) -> None:
        self._log = log
        self.store = ProfileStore(database)
        self.progress = ProgressStore(database)
        self._quiet_seconds = settings.profile_quiet_seconds
        self._parts: LRUCache[int, Shown] = LRUCache(_PARTS_CACHED)

    async def shown(self, session: Session, options: ContextOptions, room: int, counter: TokenCounter) -> Shown:
        """`room` is that for all history. Entries are read for every turn, so a change shows at once on any replica."""
        if session.user is None or not uses_profile(session, options):
            return Shown()
        entries = await self.store.current(session.tenant, session.user)
        share = min(max(room // _SHARE, min(_LEAST_SHARE, room // 2)), _MOST_SHARE)
        share -= share % (1 << max(share.bit_length() - 4, 0))  # The room wavers, and the prefix should not.
        key = hash((tuple(entries), share, counter.name))
        if key not in self._parts:
            self._parts[key] = _within(entries, share, counter)
        return self._parts[key]

    async def with_replacements(
        self, shown: Shown, recollection: Recollection, session: Session, counter: TokenCounter
    ) -> Recollection:
        """Where it quotes a replaced entry's message and the profile had no room for the newer, that is recalled."""
        kept, recalled = recollection.kept.passages if recollection.kept else (), recollection.passages
        if shown.is_whole or not (kept or recalled):
            return recollection
        found = await self.store.replacements({each.message.owner for each in (*kept, *recalled)})
        newer: dict[tuple[str, int], list[Passage]] = {}
        for old_place, entry_id, text, message in found:
            if not (shown.part and entry_id in shown.part.ids) and (start := text_of(message.body).find(text)) >= 0:
                is_own = await self._log.holds(session, message)
                passage = Passage(message, start, start + len(text), counter.text(text), 1.0, not is_own)
                newer.setdefault(old_place, []).append(passage)

        def replacing(passage: Passage) -> list[Passage]:
            return newer.pop((passage.message.owner, passage.message.seq), [])

        # Passages are taken in this order while they fit, so the newer words go first.
        ranked = [each for passage in recalled for each in (*replacing(passage), passage)]
        return recollection._replace(passages=ranked + [each for passage in kept for each in replacing(passage)])

    def writes_for(self, session: Session, options: ContextOptions, *, at_fold: bool) -> list[Write]:
        """What a commit of new messages adds. `session` is as it will be after that."""
        if not uses_profile(session, options):
            return []
        job = [enqueue(session, "profile", {"at_fold": True})] if at_fold else []
        return [note_activity(session, self._quiet_seconds), *job]


def _line(entry: Entry) -> str:
    return f"{entry.said_at.date()} {entry.topic}: {entry.text}"


def _within(entries: Sequence[Entry], share: int, counter: TokenCounter) -> Shown:
    chosen: dict[str, Entry] = {}
    spare, is_whole = share - counter.message(render([])), len(entries) < MOST_READ
    for entry in entries:
        if entry.text in chosen:
            continue
        if (tokens := counter.text(_line(entry)) + 1) <= spare:
            chosen[entry.text] = entry
            spare -= tokens
        else:
            is_whole = False
    if not chosen:
        return Shown(None, is_whole)
    message = render(list(chosen.values()))
    return Shown(ProfilePart(message, counter.message(message), tuple(each.id for each in chosen.values())), is_whole)
