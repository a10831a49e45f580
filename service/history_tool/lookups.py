"""Answers the model's calls to the history tool, from what its session may recall."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from service.concurrency.offload import offload_if_large
from service.context.excerpts import fair_cap
from service.context.frames import frame
from service.context.truncation import MAX_TOKEN_CHARS
from service.conversation.frozen import frozen
from service.conversation.messages import Passage, StoredMessage, quotable_text, size_of
from service.conversation.sessions import Session
from service.history_tool.tool import Arguments
from service.recall.memory import Memory
from service.search.terms import terms_of
from service.storage.log import MessageLog
from service.tokens.counter import TokenCounter

_MAX_HITS = 6
_MIN_HIT_TOKENS = 60
"""A small room shows fewer hits rather than unreadable ones."""
_HIT_CHARS = 500
"""A text that has no index is searched in pieces of this size, each overlapping the last by half."""
_FRAME_TOKENS = 40
"""The tag around one quote, with its attributes."""


@frozen
class Lookup:
    """The answer to one call."""

    action: Literal["search", "read", "refused"]
    text: str
    quoted: Sequence[dict[str, Any]] = ()
    """For the report: the `id`, `seq`, `start` and `end` of each quote, and `foreign` if from another session."""


class _Quote(NamedTuple):
    message: StoredMessage
    start: int
    end: int
    foreign: bool = False


@frozen
class HistoryReader:
    """Searches and reads the history on behalf of one turn."""

    log: MessageLog
    memory: Memory
    session: Session
    unstored: Sequence[StoredMessage]
    """The messages that came with the turn."""
    across_sessions: bool
    counter: TokenCounter

    async def answer(self, arguments: str, tokens: int) -> Lookup:
        """The answer to a call, in about `tokens` at most. A faulty call is told why, so that the model can mend it."""
        try:
            asked = Arguments.model_validate_json(arguments)
        except ValidationError:
            return Lookup("refused", "Give a JSON object with a short `query`, or whole numbers `message` and `start`.")
        if asked.query and not asked.message:
            return self._hits(await self._search(asked.query), tokens)
        if not asked.message:
            return Lookup("refused", "Give `query`, or the number of a `message`.")
        found = [each for each in self.unstored if each.seq == asked.message]
        if not (found := found or await self.log.at(self.session, [asked.message])):
            return Lookup("refused", f"This conversation has no message {asked.message}.")
        if asked.query and (hits := await _scan(found, asked.query)):
            return self._hits(hits, tokens)
        length = len(quotable_text(found[0].body))
        return self._quoted("read", [_Quote(found[0], min(asked.start or 0, length), length)], tokens)

    async def _search(self, query: str) -> list[_Quote]:
        """The best hits of each source in turn, since their scores cannot be compared."""
        session, indexed = self.session, list[list[Passage]]()
        if session.last_seq:
            indexed.append(await self.memory.search_session(session, query, _MAX_HITS))
        if self.across_sessions and session.user:
            found = await self.memory.search_user(session.tenant, session.user, query, _MAX_HITS)
            indexed.append([replace(each, foreign=not await self.log.holds(session, each.message)) for each in found])
        sources = [[_around(each) for each in passages] for passages in indexed]
        sources.append(await _scan(self.unstored, query))
        ranked = [source[rank] for rank in range(_MAX_HITS) for source in sources if rank < len(source)]
        return list({(each.message.id, each.start): each for each in ranked}.values())

    def _hits(self, hits: list[_Quote], tokens: int) -> Lookup:
        if not hits:
            return Lookup("search", "Nothing in the history matches. Try other words.")
        return self._quoted(
            "search", hits[: min(max(tokens // (_MIN_HIT_TOKENS + _FRAME_TOKENS), 1), _MAX_HITS)], tokens
        )

    def _quoted(self, action: Literal["search", "read"], quotes: list[_Quote], tokens: int) -> Lookup:
        texts = [quotable_text(each.message.body) for each in quotes]
        starts = [
            text[each.start : min(each.end, each.start + tokens * MAX_TOKEN_CHARS)]
            for each, text in zip(quotes, texts, strict=True)
        ]
        cap = max(fair_cap([self.counter.text(each) for each in starts], tokens - _FRAME_TOKENS * len(quotes)), 1)
        framed, references = [], []
        for (message, start, _, foreign), text, words in zip(quotes, texts, starts, strict=True):
            words = self.counter.clip(words, cap)
            end = start + len(words)
            place = {"conversation": "another"} if foreign else {"number": str(message.seq)}
            place |= {"role": message.role, "date": message.created_at.date().isoformat()}
            framed.append(frame("message", words, **place, characters=f"{start}-{end} of {len(text)}"))
            reference = {"id": message.id, "seq": message.seq, "start": start, "end": end}
            references.append(reference | {"foreign": True} if foreign else reference)
        return Lookup(action, "\n".join(framed), references)


def _around(passage: Passage) -> _Quote:
    """A short passage with the text that follows it, where an answer to what it names often stands."""
    return _Quote(passage.message, passage.start, max(passage.end, passage.start + _HIT_CHARS), passage.foreign)


async def _scan(messages: Sequence[StoredMessage], query: str) -> list[_Quote]:
    """The pieces that hold most of the query's rarest terms, best first."""

    def best_pieces() -> list[_Quote]:
        wanted = set(terms_of(query))
        pieces = [
            (_Quote(message, start, start + _HIT_CHARS), held)
            for message in messages
            for text in [quotable_text(message.body)]
            for start in range(0, max(len(text) - _HIT_CHARS // 2, 1), _HIT_CHARS // 2)
            if (held := wanted.intersection(terms_of(text[start : start + _HIT_CHARS])))
        ]
        frequency = Counter(term for _, held in pieces for term in held)
        chosen: list[_Quote] = []
        for piece, _ in sorted(pieces, key=lambda each: -sum(1 / frequency[term] for term in each[1])):
            if not any(each.message is piece.message and abs(each.start - piece.start) < _HIT_CHARS for each in chosen):
                chosen.append(piece)
                if len(chosen) == _MAX_HITS:
                    break
        return chosen

    return await offload_if_large(sum(size_of(each.body) for each in messages), best_pieces)
