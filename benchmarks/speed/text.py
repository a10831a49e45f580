"""Seeded messages of about 40 tokens, in real words whose frequencies follow Zipf's law."""

import gzip
import re
from binascii import a2b_base64
from collections.abc import Sequence
from functools import cache
from importlib.resources import files

import numpy as np

from benchmarks.speed.plan import Language

Message = dict[str, str]

MESSAGE_TOKENS = 40
_SENTENCE_WORDS = 9
_COMMON_WORDS = 30_000
_RARE_WORDS = 20_000
_WORD = {"en": re.compile(r" [a-z]{2,9}"), "zh": re.compile(r"[\u4e00-\u9fff]{2}")}
_ASKING = {"en": "What did we say earlier about {}?", "zh": "我们之前说过{}吗？"}
_PIECES_A_TOKEN = {"en": 0.95, "zh": 0.83}
_STOP = {"en": ".", "zh": "。"}


@cache
def _vocabulary(language: Language) -> tuple[np.ndarray, np.ndarray]:
    """Words, and their cumulative odds. A tokenizer lists its words roughly from the most common down."""
    table = gzip.decompress((files("service.tokens") / "vocabularies" / "o200k_base.tiktoken.gz").read_bytes())
    tokens = (a2b_base64(token).decode(errors="replace") for token in table.split()[::2])
    common = [token for token in tokens if _WORD[language].fullmatch(token)][:_COMMON_WORDS]
    # Real text also has words that take several tokens, and that the index has never seen.
    pairs = np.random.default_rng(0).integers(len(common), size=(_RARE_WORDS, 2))
    words = common + [common[first] + common[second].strip() for first, second in pairs]
    odds = np.cumsum(1 / (np.arange(len(words)) + 2.7))
    return np.array(words, dtype=object), odds / odds[-1]


class Writer:
    def __init__(self, language: Language, seed: int) -> None:
        self._words, self._odds = _vocabulary(language)
        self._stop = _STOP[language]
        self._asking = _ASKING[language]
        self._pieces_a_token = _PIECES_A_TOKEN[language]
        self._random = np.random.default_rng(seed)

    def pieces(self, count: int) -> list[str]:
        """Words and full stops, nearly all of one token."""
        pieces = self._words[self._odds.searchsorted(self._random.random(count))]
        pieces[:: -_SENTENCE_WORDS - 1] = self._stop
        return list(pieces)

    def text(self, tokens: int = MESSAGE_TOKENS) -> str:
        return "".join(self.pieces(round(tokens * self._pieces_a_token))).strip()

    def lines(self, count: int, past: Sequence[str], asking: int) -> list[str]:
        """A user's next messages. `asking` in a hundred ask about a sentence from `past`, or from earlier lines."""
        said = list(past)
        for _ in range(count):
            if said and self._random.integers(100) < asking:
                sentence = said[self._random.integers(len(said))].split(self._stop)[1].strip()
                said.append(f"{self.text(20)} {self._asking.format(sentence)}")
            else:
                said.append(self.text())
        return said[len(past) :]

    def dialogue(self, count: int) -> list[Message]:
        return [{"role": "assistant" if place % 2 else "user", "content": self.text()} for place in range(count)]
