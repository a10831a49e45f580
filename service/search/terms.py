"""Text to search terms, in any language and without detecting which one it is.

Words of spaced scripts are cut back to a root, so that inflected forms meet. Chinese is cut into dictionary words.
Japanese, Korean, Thai and its neighbours are cut into short overlapping runs of characters.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from itertools import chain
from zlib import crc32

from Stemmer import Stemmer

from service.search.word_lists import BASE_FORMS, STOP_WORDS

HAN = "\u3400-\u9fff"
_HIRAGANA, _KATAKANA, _HANGUL = "\u3041-\u309f", "\u30a1-\u30fa\u30fc-\u30ff", "\uac00-\ud7af"
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"
_VOWEL_SIGNS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0966-\u0dff"
"""Accents, and the vowels of Hebrew, Arabic and the Indic scripts, which `\\w` does not count as letters."""
_UNSPACED = (HAN, _HIRAGANA, _KATAKANA, _HANGUL, _SOUTHEAST_ASIAN)
_RUNS = re.compile(
    "".join(f"([{script}]+)|" for script in _UNSPACED) + rf"((?:[^\W_{''.join(_UNSPACED)}]+|[{_VOWEL_SIGNS}]+)+)"
)
_KANA = re.compile(f"[{_HIRAGANA}{_KATAKANA}]")
_SNAKE_CASE = re.compile(r"\b[a-z0-9]++(?:_++[a-z0-9]++)+", re.IGNORECASE | re.ASCII)
_ASCII_GAPS = bytes(code if code > 127 or chr(code).isalnum() else ord(" ") for code in range(256)).lower()

_ENGLISH = Stemmer("english", 0)
_STEMMERS = {
    "CYRILLIC": Stemmer("russian", 0),
    "GREEK": Stemmer("greek", 0),
    "DEVANAGARI": Stemmer("hindi", 0),
    "TAMIL": Stemmer("tamil", 0),
    "ARMENIAN": Stemmer("armenian", 0),
}
"""By script, where that all but names the language."""
_ARABIC_AFFIXES = re.compile(r"^(?:[وفبك]?ال|لل)(?=..)|(?<=...)(?:ات|ها|نا|ون|ين|تي|تك|ة|ه|ي)$")
"""The article and common endings. Snowball's Arabic also takes first letters that belong to the word."""

_ROOT_LETTERS = 5
"""Languages in Latin script inflect at the end, so the first letters serve as a stem for all of them."""
_SHORTEST_ROOT = 4
"""Letters. Shorter roots join words that have nothing in common."""
_LONGEST_WORD = 64
"""Characters. Encoded blobs would otherwise bloat the cache of terms."""
_MOST_KNOWN_WORDS = 50_000


def words_of(text: str) -> list[str]:
    """Lower-case words, or for scripts that mark no words, the runs of characters that stand in for them."""
    if text.isascii():
        words = _between_ascii_gaps(text)
    else:
        words = _words_of_any_script(unicodedata.normalize("NFKC", text).casefold())
    if words and max(map(len, words)) > _LONGEST_WORD:
        return [word[:_LONGEST_WORD] for word in words]
    return words


def terms_of(text: str, words: Iterable[str] | None = None) -> list[int]:
    """The 30-bit hashes that a text is searched by, with repeats. Pass its `words` if they are at hand."""
    terms = list(chain.from_iterable(map(_KNOWN.__getitem__, words_of(text) if words is None else words)))
    if "_" in text:
        terms += [_hashed(name.lower()) for name in _SNAKE_CASE.findall(text)]
    return terms


def stem(word: str) -> str:
    """The Snowball stem of a lower-case English word."""
    stemmed: str = _ENGLISH.stemWord(word)
    return stemmed


def _words_of_any_script(text: str) -> list[str]:
    words: list[str] = []
    is_japanese = _KANA.search(text) is not None
    for chunk in _between_ascii_gaps(text):
        if chunk.isascii():
            words.append(chunk)
            continue
        for han, hiragana, katakana, hangul, southeast_asian, spaced in _RUNS.findall(chunk):
            if spaced or katakana:
                words.append(spaced or katakana)
            elif han:
                words += _ngrams(han, 2) if is_japanese else _chinese_cutter()(han)
            elif hangul:
                # Particles follow the noun, so a word of two syllables may be a noun of one.
                words += [hangul[0], hangul] if len(hangul) == 2 else _ngrams(hangul, 2)
            elif southeast_asian:
                words += _ngrams(southeast_asian, 3)
            elif len(hiragana) > 2:  # Shorter runs are particles and endings.
                words += _ngrams(hiragana, 3)
    return words


def _between_ascii_gaps(text: str) -> list[str]:
    return text.encode(errors="replace").translate(_ASCII_GAPS).decode().split()


@cache
def _chinese_cutter() -> Callable[[str], list[str]]:
    import rjieba  # Its dictionary takes 35 MB, which a service without Chinese never pays.

    cut: Callable[[str], list[str]] = rjieba.cut_for_search
    return cut


def _ngrams(run: str, size: int) -> list[str]:
    return [run[at : at + size] for at in range(max(len(run) - size + 1, 1))]


class _KnownTerms(dict[str, tuple[int, ...]]):
    """The terms of words that have been seen. It starts again when full, as a hit in an LRU cache costs thrice this."""

    def __missing__(self, word: str) -> tuple[int, ...]:
        if len(self) >= _MOST_KNOWN_WORDS:
            self.clear()
        terms = self[word] = _terms_of_word(word)
        return terms


_KNOWN = _KnownTerms()


def _terms_of_word(word: str) -> tuple[int, ...]:
    """Its root. A long word also gives its whole stem, which tells it from others with that root."""
    if word in STOP_WORDS:
        return ()
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if stemmer := _STEMMERS.get(script):
        return (_hashed(stemmer.stemWord(word)),)
    if script == "ARABIC":
        return (_hashed(_ARABIC_AFFIXES.sub("", _without_accents(word))),)
    if script != "LATIN" or not (letters := _without_accents(word)).isalpha():
        return (_hashed(word),)
    stemmed = stem(BASE_FORMS.get(letters, letters))
    root = stemmed[:_ROOT_LETTERS]
    if len(root) > _SHORTEST_ROOT and root[-1] in "aeiouy" and len(stemmed) == len(root):
        root = root[:-1]
    return (_hashed(root), _hashed(stemmed)) if len(stemmed) > _ROOT_LETTERS + 2 else (_hashed(root),)


def _without_accents(word: str) -> str:
    return "".join([each for each in unicodedata.normalize("NFD", word) if not unicodedata.combining(each)])


def _hashed(term: str) -> int:
    return crc32(term.encode(errors="replace")) >> 2
