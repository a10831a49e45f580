"""Text to search terms: stems for spaced scripts, dictionary words for Chinese, letter pairs for other scripts."""

import re
import unicodedata
from functools import lru_cache
from zlib import crc32

from Stemmer import Stemmer

from service.search.word_lists import BASE_FORMS, STOP_WORDS

HAN = "\u3400-\u9fff"
_PAIRED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\uac00-\ud7af"
_RUNS = re.compile(rf"([{HAN}]+)|([{_PAIRED}]+)|([^\W_{HAN}{_PAIRED}]+)")
_ASCII_GAPS = str.maketrans({code: chr(code).lower() if chr(code).isalnum() else " " for code in range(128)})
_STEMMER = Stemmer("english", 0)
_LONGEST_WORD = 64


def words_of(text: str) -> list[str]:
    words = text.translate(_ASCII_GAPS).split() if text.isascii() else _words_of_any_script(text)
    if max(map(len, words), default=0) > _LONGEST_WORD:  # Encoded blobs would bloat the cache of terms.
        return [word[:_LONGEST_WORD] for word in words]
    return words


def _words_of_any_script(text: str) -> list[str]:
    words: list[str] = []
    for han, paired, spaced in _RUNS.findall(unicodedata.normalize("NFKC", text).casefold()):
        if han:
            import rjieba  # Its dictionary takes 35 MB, which a service without Chinese never pays.

            words += rjieba.cut_for_search(han)
        elif paired:
            words += (paired[at : at + 2] for at in range(max(1, len(paired) - 1)))
        else:
            words.append(spaced)
    return words


@lru_cache(maxsize=20_000)
def term_of(word: str) -> int:
    """A 30-bit hash that all forms of a word share, or 0 for a word too common to search by."""
    if word in STOP_WORDS:
        return 0
    return crc32(_STEMMER.stemWord(BASE_FORMS.get(word, word)).encode()) >> 2


def stem(word: str) -> str:
    """The Snowball stem of a lower-case English word."""
    stemmed: str = _STEMMER.stemWord(word)
    return stemmed
