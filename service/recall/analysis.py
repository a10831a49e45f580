"""Messages to the form that is stored and searched: a row of numbers for each passage, and its terms."""

import asyncio
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from service.conversation.messages import RESULT_ROLES, StoredMessage, text_of
from service.search.splitting import size_of, split
from service.search.terms import term_of, words_of
from service.search.word_lists import NUMBER_WORDS, TIME_WORDS

FORMAT = 1
"""Raise it with any change to splitting, terms or rows: what was stored under another format is made again."""

COUNT_BITS = 2
"""A term's low bits hold how often it stands in the passage, less one."""
MOST_REPEATS = 1 << COUNT_BITS

_WHOLE_BYTES = 3000
_PIECE_BYTES = 1200
_INLINE_CHARACTERS = 16_000
_MESSAGE_FRAMING = 4
_DIGIT = re.compile(r"\d")
_PROPER_NAME = re.compile(r' (?<=[a-z] )[A-Z][a-z]|["“《]')

Ints = NDArray[np.int32]


class Trait(IntEnum):
    FROM_USER = 1
    FROM_ASSISTANT = 2
    ASKS = 4
    ENDS_ASKING = 8
    HAS_NUMBER = 16
    HAS_TIME = 32
    HAS_NAME = 64


class Rows(NamedTuple):
    """The columns of a table of passages."""

    seq: Ints
    start: Ints
    end: Ints
    tokens: Ints
    terms: Ints
    minute: Ints
    traits: Ints
    speaker: Ints
    owner: Ints
    """Which of a corpus's sessions wrote it; stored as 0."""


WIDTH = len(Rows._fields)


@dataclass(frozen=True, slots=True)
class Batch:
    """Consecutive passages of one session, and the terms of each in turn."""

    table: Ints
    terms: NDArray[np.uint32]

    @classmethod
    def from_bytes(cls, data: bytes, passages: int) -> Self:
        table = np.frombuffer(data, "<i4", passages * WIDTH).reshape(-1, WIDTH)
        return cls(table, np.frombuffer(data, "<u4", offset=table.nbytes))

    def to_bytes(self) -> bytes:
        return self.table.astype("<i4").tobytes() + self.terms.astype("<u4").tobytes()

    @classmethod
    def joined(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        return cls(np.concatenate([each.table for each in batches]), np.concatenate([each.terms for each in batches]))

    @property
    def rows(self) -> Rows:
        return Rows(*self.table.T)

    def owned_by(self, owner: int) -> "Batch":
        batch = Batch(self.table.copy(), self.terms)
        batch.rows.owner[:] = owner
        return batch

    def within(self, after: int, through: int) -> "Batch":
        rows = self.rows
        low, high = rows.seq.searchsorted([after, through], "right")
        return Batch(self.table[low:high], self.terms[rows.terms[:low].sum() : rows.terms[:high].sum()])


def passage_ranges(text: str) -> list[tuple[int, int]]:
    if not text or text.isspace():
        return []
    if len(text) <= _WHOLE_BYTES and size_of(text) <= _WHOLE_BYTES:
        return [(0, len(text))]
    return split(text, _PIECE_BYTES)


def analyse(messages: Iterable[StoredMessage]) -> Batch:
    table: list[int] = []
    terms: list[int] = []
    repeats: list[int] = []
    for message in messages:
        text, role = text_of(message.body), message.role
        minute = max(-(2**31), min(int(message.created_at.timestamp() // 60), 2**31 - 1))
        speaker = _speaker(message)
        for start, end in passage_ranges(text):
            piece = text[start:end]
            words = words_of(piece)
            counts = Counter(filter(None, map(term_of, words)))
            terms += counts
            repeats += counts.values()
            tokens = _tokens(message, piece, len(text))
            table += (message.seq, start, end, tokens, len(counts), minute, _traits(role, piece, words), speaker, 0)
    counted = np.array(terms, np.uint32) << COUNT_BITS | np.minimum(np.array(repeats, np.uint32), MOST_REPEATS) - 1
    return Batch(np.array(table, np.int32).reshape(-1, WIDTH), counted)


async def analyse_aside(messages: Sequence[StoredMessage]) -> Batch:
    """In a thread, unless that would cost more than the work."""
    if sum([len(text_of(message.body)) for message in messages]) <= _INLINE_CHARACTERS:
        return analyse(messages)
    return await asyncio.to_thread(analyse, messages)


def _speaker(message: StoredMessage) -> int:
    name = message.body.get("name")
    if not isinstance(name, str) or message.role in RESULT_ROLES:
        return 0
    return next(filter(None, map(term_of, words_of(name[:64]))), 0)


def _tokens(message: StoredMessage, piece: str, whole_length: int) -> int:
    """An estimate from the stored count, so that nothing is tokenised twice. Packing counts exactly."""
    body = message.body
    share = max(message.tokens - _MESSAGE_FRAMING - 2 * ("name" in body), 1) * len(piece) // whole_length + 1
    if isinstance(body["content"], str) and len(body) <= 2 + ("name" in body):
        return share
    return min(share, size_of(piece) // 3 + 1)  # The stored count may include images or calls.


def _traits(role: str, text: str, words: list[str]) -> int:
    traits = Trait.FROM_USER if role == "user" else Trait.FROM_ASSISTANT if role == "assistant" else 0
    if "?" in text or "？" in text:
        traits |= Trait.ASKS | Trait.ENDS_ASKING * text.rstrip().endswith(("?", "？"))
    if _DIGIT.search(text) or not NUMBER_WORDS.isdisjoint(words):
        traits |= Trait.HAS_NUMBER
    if not TIME_WORDS.isdisjoint(words):
        traits |= Trait.HAS_TIME
    if _PROPER_NAME.search(text):
        traits |= Trait.HAS_NAME
    return traits
