"""A wrapper that feeds a tokenizer one piece at a time, since tokenizers crawl or crash on very long runs."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator

# No token spans these places, so the counts of the pieces add up to the count of the whole.
_TOKEN_BOUNDARY = re.compile(r"(?<=\S) |(?<=[^\W_])[\n,\"，。、]")


class Splitter(ABC):
    """A tokenizer, made linear in time for any text."""

    piece_length = 4096

    @abstractmethod
    def count_piece(self, piece: str) -> int: ...

    @abstractmethod
    def head(self, piece: str, tokens: int) -> str:
        """The whole characters in the first `tokens` tokens of a piece."""

    def pieces(self, text: str) -> Iterator[str]:
        start = 0
        while len(text) - start > self.piece_length:
            limit = start + self.piece_length
            boundary = _TOKEN_BOUNDARY.search(text, limit - self.piece_length // 2, limit)
            end = boundary.start() if boundary else limit
            yield text[start:end]
            start = end
        yield text[start:]

    def count(self, text: str) -> int:
        if len(text) <= self.piece_length:
            return self.count_piece(text)
        return sum(map(self.count_piece, self.pieces(text)))

    def clip(self, text: str, tokens: int) -> str:
        end = 0
        for piece in self.pieces(text):
            cost = self.count_piece(piece)
            if cost > tokens:
                return text[: end + len(self._clip_piece(piece, tokens))]
            tokens -= cost
            end += len(piece)
        return text

    def _clip_piece(self, piece: str, tokens: int) -> str:
        aim = tokens
        while aim > 0:
            start = self.head(piece, aim)
            # On its own, a start can cost more than it did inside the piece.
            if (cost := self.count_piece(start)) <= tokens:
                return start
            aim = aim * tokens // cost
        return ""
