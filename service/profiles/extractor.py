"""The profile job: it shows the model a user's new sentences in batches, and stores those that the model chooses."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from service.conversation.errors import InvalidRequest, Misconfigured, OverBudget
from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session
from service.conversation.settings import Settings
from service.profiles.choosing import ProfileChanges, entry_line, prompt_for, read_choice
from service.profiles.entries import Entry
from service.profiles.progress import Progress, ProgressStore, advance
from service.profiles.sentences import Sentence, sentences_of
from service.profiles.store import ProfileStore, insert_entries, replace_entry
from service.providers.model import Model
from service.providers.models import Models
from service.storage.database import Database
from service.storage.log import MessageLog
from service.usage.model_calls import ModelCalls
from service.usage.own_replies import UnusableReply, answer_of
from service.usage.payer import mark_progress

log = logging.getLogger(__name__)

TURNS_A_CALL = 10
"""A session gets one call for so many turns, and one if it is shorter."""
_MOST_READ = 4000
"""Tokens of new sentences in one call. Models skim a longer list."""
_LEAST_ROOM = 300
"""Tokens: one short sentence from each of ten turns, and a few entries."""
_LONGEST_ANSWER = 600
"""Tokens: about a hundred lines."""
_MESSAGES_A_READ = 100


@dataclass(slots=True)
class _Batch:
    """The next sentences of one session, and its progress before and after them."""

    before: Progress
    after: Progress
    sentences: list[Sentence] = field(default_factory=list)
    tokens: int = 0


class Extractor:
    def __init__(
        self, settings: Settings, database: Database, log: MessageLog, models: Models, calls: ModelCalls
    ) -> None:
        self._settings = settings
        self._database = database
        self._log = log
        self._models = models
        self._calls = calls
        self._store = ProfileStore(database)
        self._progress = ProgressStore(database)

    async def extract(self, session: Session, failures: int = 0, at_fold: bool = False) -> None:
        """Read as much as the session's allowance of calls covers. At a fold, one call is saved for its end."""
        model = await self._models.get(self._settings.summary_model or session.model)
        while session.user and (done := await self._progress.of(session)) and done.read_through < session.last_seq:
            entries = await self._store.current(session.tenant, session.user)
            entries, room = self._fitting(entries, model)
            own = await self._batch(session, done, room, room // TURNS_A_CALL, model)
            if not own.sentences:
                await self._database.write(advance(own.before, own.after))
                continue
            allowance = own.after.turns_read // TURNS_A_CALL
            is_full = own.after.read_through < session.last_seq  # It then has enough turns for a call by itself.
            if not is_full and done.calls >= (allowance - 1 if at_fold else max(allowance, 1)):
                return
            own.after = replace(own.after, calls=done.calls + 1)
            batches = [own]
            for other, its in await self._progress.left_over(session):
                spare = room - sum(each.tokens for each in batches)
                batches.append(await self._batch(other, its, spare, room // TURNS_A_CALL, model))
            sentences = [sentence for batch in batches for sentence in batch.sentences]
            sentences.sort(key=lambda each: each.message.created_at)
            choice = await self._choose(session, model, entries, sentences, is_retry=failures > 0)
            stored = choice.replaced.keys() - {each.id for each in choice.new}
            await self._database.write(
                *(advance(each.before, each.after) for each in batches),
                *insert_entries(session.tenant, session.user, choice.new, set(choice.replaced.values())),
                *(replace_entry(session.tenant, session.user, old, choice.replaced[old]) for old in stored),
            )
            mark_progress()
            failures = 0

    def _fitting(self, entries: Sequence[Entry], model: Model) -> tuple[list[Entry], int]:
        """The entries that fit a third of the call, oldest first, and the room that is left for new sentences."""
        limit = min(model.window - self._answer_room(model), model.profile.max_input_tokens or model.window)
        room = (limit - model.counter.prompt(prompt_for([], []), {})) * 9 // 10
        if room < _LEAST_ROOM:
            raise Misconfigured(
                f"The window of {model.name} ({model.window} tokens) leaves no room to write a profile. "
                "Set LONGTALK_SUMMARY_MODEL to a larger model."
            )
        shown, spare = [], room // 3
        for number, entry in enumerate(entries, 1):
            if (tokens := model.counter.text(entry_line(number, entry)) + 1) <= spare:
                shown.append(entry)
                spare -= tokens
        return sorted(shown, key=lambda each: each.said_at), min(room - room // 3 + spare, _MOST_READ)

    def _answer_room(self, model: Model) -> int:
        return min(_LONGEST_ANSWER, model.window // 8)

    async def _batch(self, session: Session, done: Progress, room: int, message_room: int, model: Model) -> _Batch:
        batch = _Batch(done, done)
        previous: StoredMessage | None = None
        async for page in self._log.batches(session, after=max(done.read_through - 1, 0), size=_MESSAGES_A_READ):
            for message in page:
                if message.role == "user" and message.seq > done.read_through:
                    sentences, tokens = sentences_of(message, previous, message_room, model.counter)
                    if batch.tokens + tokens > room:
                        return batch
                    batch.sentences += sentences
                    batch.tokens += tokens
                    batch.after = replace(batch.after, read_through=message.seq, turns_read=batch.after.turns_read + 1)
                previous = message
        batch.after = replace(batch.after, read_through=session.last_seq)
        return batch

    async def _choose(
        self, session: Session, model: Model, entries: Sequence[Entry], sentences: Sequence[Sentence], *, is_retry: bool
    ) -> ProfileChanges:
        """A batch that gets junk or a refusal a second time is passed over, so that it does not block the rest."""
        temperature = model.profile.summary_temperature
        params = {} if is_retry or temperature is None else {"temperature": temperature}
        cap = None if model.profile.reasoning else self._answer_room(model)
        try:
            reply = await self._calls.complete(session, "profile", model, prompt_for(entries, sentences), params, cap)
            return read_choice(answer_of(reply), entries, sentences)
        except (UnusableReply, InvalidRequest) as error:
            if not is_retry or isinstance(error, OverBudget):
                raise
            log.warning("The profile passed over %d sentences of %s (%s).", len(sentences), session.id, error.code)
            return ProfileChanges([], {})
