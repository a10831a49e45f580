"""OpenAI's two vocabularies, read from the package on first use."""

import gzip
import io
import threading
from binascii import a2b_base64
from importlib.resources import files

from tiktoken import Encoding

from service.tokens.splitter import Splitter

_PATTERNS = {
    "cl100k_base": (
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
    "o200k_base": (
        r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
        r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    ),
}


class Vocabulary(Splitter):
    def __init__(self, name: str) -> None:
        self.name = name
        self._encoding: Encoding | None = None
        self._loading = threading.Lock()

    def count_piece(self, piece: str) -> int:
        return len((self._encoding or self._load()).encode_ordinary(piece))

    def head(self, piece: str, tokens: int) -> str:
        encoding = self._encoding or self._load()
        return encoding.decode(encoding.encode_ordinary(piece)[:tokens], errors="ignore")

    def _load(self) -> Encoding:
        with self._loading:
            if self._encoding is None:
                packed = (files(__package__) / "vocabularies" / f"{self.name}.tiktoken.gz").read_bytes()
                lines = map(bytes.split, io.BytesIO(gzip.decompress(packed)))
                ranks = {a2b_base64(token): int(rank) for token, rank in lines}
                self._encoding = Encoding(
                    self.name, pat_str=_PATTERNS[self.name], mergeable_ranks=ranks, special_tokens={}
                )
                ranks.clear()  # The encoder has its own copy, and keeps this one only to be pickled.
            return self._encoding


CL100K = Vocabulary("cl100k_base")
O200K = Vocabulary("o200k_base")
