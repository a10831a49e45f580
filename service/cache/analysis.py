"""The cache's text analysis. Unlike search's, it keeps order, numbers, signs and negations: guards compare those."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from service.cache import lexicon
from service.cache.normal_form import fold_width, loose_form
from service.conversation.frozen import frozen
from service.search.terms import HAN, stem

TERM = np.dtype("<u4")
Terms = NDArray[np.uint32]
"""Hashes of words, sorted."""

_ANSWER_CHARACTERS = 1500
"""Answers are compared by their openings, which bounds the work and the row."""

_COURTESY = re.compile(lexicon.COURTESIES, re.IGNORECASE | re.VERBOSE)
_PHRASE = re.compile("|".join(rf"\b{each}\b" if each.isascii() else each for each in lexicon.PHRASES), re.IGNORECASE)
_CONTRACTED_NOT = re.compile(r"n't\b|\b(do|does|did|is|was|are|has|have|could|would|should)nt\b", re.IGNORECASE)
_CLITIC = re.compile(r"(?<=\w)'(?:s|m|re|ve|d|ll)\b", re.IGNORECASE)
_YES_OR_NO = re.compile(rf"([{HAN}])[不没]\1")
_PART = rf"[^\W{HAN}]+"
_TOKEN = re.compile(
    rf"(?P<han>[{HAN}]+)|(?P<word>(?:(?<!\w)-(?=\d))?{_PART}(?:(?:[@.:/-](?=\d)|(?<=\d)[,/-]|@|\.(?=[a-z])){_PART})*)"
    r"""|(?P<factorial>(?<=\d)!)|(?P<stop>[.?!。:\n])|(?P<sign>(?<=\d )-(?= \d)|(?!#\d)[^\s,;'"“”‘()\[\]、…~—–-])"""
)
_SYMBOL = re.compile(r"(?:(?<=\d)|(?<=\d )|(?<= -))[A-Za-z]{1,3}\b|\b[A-Za-z]{2}\b")
_CODE = re.compile(r"[\d_@.]|^[b-hj-z]$")
_HAN_NUMBER = re.compile(f"[{lexicon.HAN_NUMERALS}]+")
_MOODS = {mood: re.compile(pattern, re.IGNORECASE) for mood, pattern in lexicon.MOODS.items()}
_SMALL_WORDS = lexicon.FILLERS | lexicon.ASKING
_NAME_TAGS = ("nr", "ns", "nt")
_SYNONYM = {stem(word): stem(group[0]) for group in lexicon.SYNONYMS for word in group}


@frozen
class Analysis:
    """A question's words, sorted by the part that they play."""

    words: tuple[str, ...]
    """Stems in their order, with one word for each set of synonyms."""
    content: frozenset[str]
    """The words that are neither filler nor a bare negation."""
    literals: tuple[str, ...]
    """Numbers, dates, identifiers and signs, in their order."""
    names: frozenset[str]
    negated: tuple[str, ...]
    """For each negation, the word after it."""
    mood: str | None
    symbols: Mapping[str, str]
    """Units, flags and two-letter symbols as they were typed, since their case is their meaning: 5 mW, ls -R."""


def canonical(word: str) -> str:
    """The stem that stands for a word and its synonyms."""
    stemmed = stem(word)
    return _SYNONYM.get(stemmed, stemmed)


def analyse(text: str) -> Analysis:
    tokens = [
        (word if kind == "literal" or word.isupper() else canonical(word), kind)
        for word, kind in _classify(_expanded(text))
    ]
    meaningful = [(word, kind) for word, kind in tokens if kind != "filler"]
    return Analysis(
        words=tuple(word for word, _ in tokens),
        content=frozenset(word for word, kind in meaningful if kind != "negation" or not word.isascii()),
        literals=tuple(word for word, kind in meaningful if kind == "literal"),
        names=frozenset(word for word, kind in meaningful if kind == "name"),
        negated=tuple(word for (_, kind), (word, _) in pairwise([*meaningful, ("", "")]) if kind == "negation"),
        mood=next((mood for mood, pattern in _MOODS.items() if pattern.search(text)), None),
        symbols=_symbols(fold_width(text)),
    )


def hash_terms(words: Collection[str]) -> Terms:
    return np.unique(np.array([crc32(word.encode()) for word in words], TERM))


def answer_terms(answer: str, question: str) -> Terms:
    """An answer's content words, less any quotation of the question, which says nothing of the answer."""
    opening = loose_form(answer[:_ANSWER_CHARACTERS]).replace(loose_form(question), " ")
    words = {word for word, kind in _classify(_expanded(opening)) if kind != "filler"}
    return hash_terms(set(map(canonical, words - lexicon.PLEASANTRIES)))


def term_matrix(rows: Sequence[Terms]) -> tuple[Terms, NDArray[np.float32]]:
    """All the terms, and a matrix of which row has which."""
    terms, columns = np.unique(np.concatenate(rows), return_inverse=True)
    matrix = np.zeros((len(rows), len(terms)), np.float32)
    matrix[np.repeat(np.arange(len(rows)), [len(row) for row in rows]), columns] = 1
    return terms, matrix


def _symbols(text: str) -> dict[str, str]:
    return {word.lower(): word for word in _SYMBOL.findall(text) if word.lower() not in lexicon.FILLERS}


def _expanded(text: str) -> str:
    """The text without courtesies, and with contractions and set phrases in their plain form."""
    text = _PHRASE.sub(
        lambda found: lexicon.PHRASES.get(found[0].lower(), found[0]), _COURTESY.sub(" ", fold_width(text))
    )
    text = _CLITIC.sub("", _CONTRACTED_NOT.sub(r"\1 not", text))
    return _YES_OR_NO.sub(r"\1", text)  # 能不能 asks; it does not deny.


def _classify(text: str) -> Iterator[tuple[str, str]]:
    """Each word with its kind: filler, negation, literal, name or plain."""
    opens_sentence, shouted, previous = True, text.isupper() and text.isascii(), ""
    for token in _TOKEN.finditer(text):
        if token.lastgroup == "han":
            yield from _classify_chinese(token[0])
        elif token.lastgroup == "word":
            capital_matters = not shouted and not (opens_sentence and token[0].istitle())
            yield _classify_word(token[0], previous, capital_matters=capital_matters)
        elif token.lastgroup in ("sign", "factorial"):
            yield token[0], "literal"
        opens_sentence, previous = token.lastgroup == "stop", token[0].lower()


def _classify_word(written: str, previous: str, *, capital_matters: bool) -> tuple[str, str]:
    word = written.casefold()
    if word in lexicon.NEGATIONS:
        return word, "negation"
    if word in lexicon.NUMBER_WORDS or word in lexicon.EXACT_WORDS or _CODE.search(word):
        return lexicon.NUMBER_WORDS.get(word, word), "literal"
    if capital_matters and not written.islower() and written != "I":
        # As an acronym, a small word is another word: IT, US, WHO.
        return written if written.isupper() and word in _SMALL_WORDS else word, "name"
    if previous in ("a", "an", "the"):  # A noun, whatever else it can be: a will, the mine.
        return word, "plain"
    is_wish = word in lexicon.WISHES and previous in ("i", "we")
    return word, "filler" if is_wish or word in lexicon.FILLERS else "plain"


def _classify_chinese(run: str) -> Iterator[tuple[str, str]]:
    import rjieba  # Its dictionary takes 35 MB, which a service without Chinese never pays.

    for word, tag in rjieba.tag(run):
        if word in lexicon.FILLERS:
            yield word, "filler"
        elif word not in lexicon.NOT_NEGATIONS and any(sign in word for sign in lexicon.HAN_NEGATIONS):
            yield word, "negation"
        elif word not in lexicon.NOT_NUMERALS and _HAN_NUMBER.search(word):
            yield word, "literal"
        else:
            yield word, "name" if tag.startswith(_NAME_TAGS) else "plain"
