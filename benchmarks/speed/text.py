"""The benchmark's text: real dialogue from a file, or seeded words whose frequencies follow Zipf's law."""

import gzip
import re
from binascii import a2b_base64
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import orjson

from benchmarks.speed.plan import Language

Message = dict[str, str]

MESSAGE_TOKENS = 40
_SENTENCE_WORDS = 9
_COMMON_WORDS = 30_000
_RARE_WORDS = 20_000
_WORD = {"en": re.compile(r" [a-z]{2,9}"), "zh": re.compile(r"[\u4e00-\u9fff]{2}")}
_ANY_WORD = re.compile("|".join(each.pattern for each in _WORD.values()))
_ASKING = {"en": "What did we say earlier about {}?", "zh": "我们之前说过{}吗？"}
_PIECES_A_TOKEN = {"en": 0.95, "zh": 0.83}
_CLAUSE_END = re.compile(r"[.,!?。，！？]")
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
    """Writes messages of about 40 tokens from words in random order."""

    def __init__(self, language: Language, seed: int) -> None:
        self._words, self._odds = _vocabulary(language)
        self._stop = _STOP[language]
        self._asking = _ASKING[language]
        self._pieces_a_token = _PIECES_A_TOKEN[language]
        self._random = np.random.default_rng(seed)

    def pieces(self, count: int) -> list[str]:
        """Words and full stops, nearly all of one token."""
        return self._in_sentences(self._words[self._odds.searchsorted(self._random.random(count))])

    def text(self, tokens: int = MESSAGE_TOKENS) -> str:
        return "".join(self.pieces(self._piece_count(tokens))).strip()

    def summary(self, read: str, tokens: int) -> str:
        """Words picked from `read`, since Longtalk rejects a summary that has nothing in common with its input."""
        words = _ANY_WORD.findall(read)
        picked = np.array(words, dtype=object)[self._random.integers(len(words), size=self._piece_count(tokens))]
        return "".join(self._in_sentences(picked)).strip()

    def lines(self, count: int, past: Sequence[str], asking: int) -> list[str]:
        """A user's next messages. `asking` in a hundred ask about a sentence from `past`, or from earlier lines."""
        said = list(past)
        for _ in range(count):
            if said and self._random.integers(100) < asking:
                said.append(self._question(said[self._random.integers(len(said))]))
            else:
                said.append(self.message())
        return said[len(past) :]

    def dialogue(self, count: int) -> list[Message]:
        return [{"role": "assistant" if place % 2 else "user", "content": self.message()} for place in range(count)]

    def message(self) -> str:
        return self.text()

    def _piece_count(self, tokens: int) -> int:
        return round(tokens * self._pieces_a_token)

    def _in_sentences(self, words: np.ndarray) -> list[str]:
        words[:: -_SENTENCE_WORDS - 1] = self._stop
        return list(words)

    def _question(self, about: str) -> str:
        return f"{self.text(20)} {self._asking.format(about.split(self._stop)[1].strip())}"


class DialogueWriter(Writer):
    """Takes messages in order from a file's conversations, starting at a place that the seed decides."""

    def __init__(self, language: Language, seed: int, path: Path) -> None:
        super().__init__(language, seed)
        raw = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        texts = [message["content"] for line in raw.splitlines() for message in orjson.loads(line)["messages"]]
        self._texts = islice(cycle(texts), int(self._random.integers(len(texts))), None)

    def message(self) -> str:
        return next(self._texts)

    def _question(self, about: str) -> str:
        return self._asking.format(max(_CLAUSE_END.split(about), key=len).strip())


def writer_for(language: Language, seed: int, dialogue: str) -> Writer:
    return DialogueWriter(language, seed, Path(dialogue)) if dialogue else Writer(language, seed)
