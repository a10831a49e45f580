"""OpenAI's two vocabularies, read from the package and made safe for any text."""

import gzip
import threading
from binascii import a2b_base64
from importlib.resources import files

from tiktoken import Encoding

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


class Vocabulary:
    def __init__(self, name: str) -> None:
        self.name = name
        self._encoding: Encoding | None = None
        self._loading = threading.Lock()

    def _load(self) -> Encoding:
        with self._loading:
            if self._encoding is None:
                table = gzip.decompress((files(__package__) / "vocabularies" / f"{self.name}.tiktoken.gz").read_bytes())
                ranks = {a2b_base64(token): rank for rank, token in enumerate(table.split()[::2])}
                self._encoding = Encoding(self.name, pat_str=_PATTERNS[self.name], mergeable_ranks=ranks, special_tokens={})
            return self._encoding

    def count(self, text: str) -> int:
        encoding = self._encoding or self._load()
        return sum(len(encoding.encode_ordinary(text[at : at + 8000])) for at in range(0, len(text), 8000))

    def clip(self, text: str, tokens: int) -> str:
        encoding = self._encoding or self._load()
        return encoding.decode(encoding.encode_ordinary(text[: max(0, tokens) * 8])[:tokens], errors="ignore")


CL100K = Vocabulary("cl100k_base")
O200K = Vocabulary("o200k_base")
