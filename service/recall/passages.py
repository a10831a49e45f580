"""Passages, the units that recall finds: a message, or a piece of a long one, as a row of numbers and its terms."""

import asyncio
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from service.conversation.frozen import frozen
from service.conversation.messages import RESULT_ROLES, StoredMessage, quotable_text
from service.recall.cues import Cue, Statement, cues_in, read_sentences, statement_among
from service.search.splitting import size_of, split
from service.search.terms import terms_of, words_of

FORMAT = 2
"""Raise it with any change to splitting, terms, cues or rows: what was stored under another format is made again."""

COUNT_BITS = 2
"""A term's low bits hold how often it stands in the passage, less one."""
MOST_REPEATS = 1 << COUNT_BITS

_WHOLE_BYTES = 3000
"""A message up to this size, which most replies are, is one passage."""
_PIECE_BYTES = 1200
"""A longer one is cut into pieces of a few paragraphs."""
_INLINE_CHARACTERS = 16_000
"""Analysing this much takes a millisecond or two. More goes to a thread."""
_MESSAGE_FRAMING = 4
"""Tokens that a stored count has beside the text."""
_PROPER_NAME = re.compile(r' (?<=[a-z] )[A-Z][a-z]|["“《]')

Ints = NDArray[np.int32]


class Trait(IntEnum):
    """What is known of a passage beside its terms. These bits stand above its statement's cues, in one column."""

    FROM_USER = 2 * max(Cue)
    FROM_PERSON = 2 * FROM_USER
    """From the user, or from a speaker with a name."""
    FROM_ASSISTANT = 4 * FROM_USER
    ASKS = 8 * FROM_USER
    """It holds a question, in its statement or outside it."""
    HAS_NAME = 16 * FROM_USER
    IS_PIECE = 32 * FROM_USER
    """Its message has other passages."""


class Rows(NamedTuple):
    """The columns of a table of passages. Places are characters in the message's `quotable_text`."""

    seq: Ints
    start: Ints
    end: Ints
    statement_start: Ints
    statement_end: Ints
    tokens: Ints
    terms: Ints
    """How many distinct terms it has."""
    minute: Ints
    """When it was written, in minutes since 1970."""
    traits: Ints
    speaker: Ints
    """The first term of the speaker's name, or 0."""
    owner: Ints
    """Which of a corpus's sessions wrote it; stored as 0."""


WIDTH = len(Rows._fields)


class Hit(NamedTuple):
    """A passage in the index, or its statement, whose text has not been read yet."""

    owner: int
    seq: int
    start: int
    end: int
    tokens: int


def hits_of(owner: Ints, seq: Ints, start: Ints, end: Ints, tokens: NDArray[np.integer]) -> list[Hit]:
    values = zip(owner.tolist(), seq.tolist(), start.tolist(), end.tolist(), tokens.tolist(), strict=True)
    return list(map(tuple.__new__, repeat(Hit), values))  # As `Hit._make`, with no Python call for each.


def hits_at(rows: Rows, places: NDArray[np.int64]) -> list[Hit]:
    return hits_of(rows.owner[places], rows.seq[places], rows.start[places], rows.end[places], rows.tokens[places])


@frozen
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
    terms, repeats = array("I"), array("I")  # Lists would take twice the memory, and a long text has millions.
    for message in messages:
        text, speaker = quotable_text(message.body), _speaker(message)
        minute = max(-(2**31), min(int(message.created_at.timestamp() // 60), 2**31 - 1))
        ranges = passage_ranges(text)
        shared = _role_traits(message.role, speaker) | Trait.IS_PIECE * (len(ranges) > 1)
        for start, end in ranges:
            piece = text[start:end]
            words, statement, traits = _read(piece, shared)
            counts = Counter(terms_of(piece, words))
            terms.extend(counts)
            repeats.extend(counts.values())
            table += (message.seq, start, end, start + statement.start, start + statement.end)
            table += (estimated_tokens(message, piece, len(text)), len(counts), minute, traits, speaker, 0)
    counted, uses = np.asarray(terms, np.uint32), np.asarray(repeats, np.uint32)
    counted <<= COUNT_BITS
    counted |= np.minimum(uses, MOST_REPEATS, out=uses) - 1
    return Batch(np.array(table, np.int32).reshape(-1, WIDTH), counted)


async def analyse_offloaded(messages: Sequence[StoredMessage]) -> Batch:
    """`analyse` in a thread, unless that would cost more than the work."""
    if sum([len(quotable_text(message.body)) for message in messages]) <= _INLINE_CHARACTERS:
        return analyse(messages)
    return await asyncio.to_thread(analyse, messages)


def estimated_tokens(message: StoredMessage, piece: str, whole_length: int) -> int:
    """A piece's share of the stored count, so that nothing is tokenised twice. Packing counts exactly."""
    body = message.body
    share = max(message.tokens - _MESSAGE_FRAMING - 2 * ("name" in body), 1) * len(piece) // whole_length + 1
    if isinstance(body.get("content"), str) and len(body) <= 2 + ("name" in body):
        return share
    return min(share, size_of(piece) // 3 + 1)  # The stored count may include images or reasoning.


def _read(text: str, traits: int) -> tuple[list[str], Statement, int]:
    """A passage's words, its statement and its traits. Only a person's words are read sentence by sentence."""
    if traits & Trait.FROM_PERSON:
        words, sentences = read_sentences(text)
        statement, asks = statement_among(sentences), any(each.cues & Cue.QUESTION for each in sentences)
    else:
        words = words_of(text)
        cues = cues_in(text, [])
        statement, asks = Statement(0, len(text), cues & Cue.NUMBER), bool(cues & Cue.QUESTION)
    return (
        words,
        statement,
        traits | statement.cues | Trait.ASKS * asks | Trait.HAS_NAME * bool(_PROPER_NAME.search(text)),
    )


def _role_traits(role: str, speaker: int) -> int:
    if role == "user":
        return Trait.FROM_USER | Trait.FROM_PERSON
    return Trait.FROM_ASSISTANT * (role == "assistant") | Trait.FROM_PERSON * bool(speaker)


def _speaker(message: StoredMessage) -> int:
    name = message.body.get("name")
    if not isinstance(name, str) or message.role in RESULT_ROLES:
        return 0
    return next(iter(terms_of(name[:64])), 0)
