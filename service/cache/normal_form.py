"""The normal form under which two texts count as one question. It ignores only what cannot carry meaning."""

import re
import unicodedata

from service.cache import lexicon
from service.search.terms import HAN

# Widths alone: full NFKC would also make 2³ into 23.
_USUAL_WIDTH = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFF01, 0xFFEF)} | {0x2019: "'"}
_CJK = f"{HAN}\u3001-\u30ff"
_OPTIONAL_SPACE = re.compile(rf" (?=[{_CJK},;?!])|(?<=[{_CJK}]) |(?<=[{_CJK}][,;?!]) ")
_VERBATIM = re.compile(r"""[\n\r`"“”«»「『=(){}\[\]<>_\\|*^]|:(?!\d)|(?<!\w)['‘]""")
_WORD = re.compile(rf"(?P<opens>^|[.?!。] ?)?(?P<word>[^\W{_CJK}]+(?:[-'./@][^\W{_CJK}]+)*)")
_SHOUTED_LETTERS = 6
"""A word in capitals is emphasis from this length. A shorter one may be an acronym or a unit: US, WHO, MW."""
_SHOUTED_WORDS = 3
"""A text of so many words, all in capitals, was typed with Caps Lock on."""
_SHORT_OPENERS = lexicon.FILLERS | {"hi", "if", "no", "oh", "ok"}
_SENTENCE_CHARACTERS = 400
"""How far back the last sentence's opening is looked for."""
_CLOSING = " .?!…~。؟।"
_FACTORIAL = re.compile(r"(?:\d|\b[a-zA-Z])$")
_ASKS = re.compile(rf"(?:^|[.?!,] ?){lexicon.OPENS_A_QUESTION}[^.?!]*$|[吗呢]$|{'|'.join(lexicon.HAN_ASKING)}", re.I)


def fold_width(text: str) -> str:
    """The text with full-width letters and signs at their usual width."""
    return text if text.isascii() else unicodedata.normalize("NFC", text.translate(_USUAL_WIDTH))


def is_verbatim(text: str) -> bool:
    """Whether the text has lines, code or a quotation, in which any character may matter."""
    return bool(_VERBATIM.search(fold_width(text.strip())))


def normalise(text: str) -> str:
    """The normal form. Prose loses its width, spacing, and the capitals and closing marks that say nothing."""
    if is_verbatim(text):
        return unicodedata.normalize("NFC", text.strip("\r\n"))
    prose = _without_closing(_OPTIONAL_SPACE.sub("", " ".join(fold_width(text).split())))
    if prose.isupper() and prose.count(" ") + 1 >= _SHOUTED_WORDS and not re.search(r"\d", prose):
        return prose.lower()
    return _WORD.sub(_fold_case, prose)


def loose_form(text: str) -> str:
    """The text in lower case, for reading its words. Texts that differ in meaning can agree here."""
    return _OPTIONAL_SPACE.sub("", " ".join(fold_width(text).casefold().split())).rstrip(_CLOSING)


def _without_closing(prose: str) -> str:
    """Marks stay where they do more than close: "5!", "0.9...", "cd ..", and the question mark of "It works?"."""
    body = prose.rstrip(_CLOSING) or prose
    marks = prose[len(body) :]
    if marks.startswith((" .", " !")) or (_FACTORIAL.search(body[-2:]) and marks.startswith(("!", "..", "…"))):
        return body + marks.rstrip("? ")
    return f"{body}?" if "?" in marks and not _ASKS.search(body[-_SENTENCE_CHARACTERS:]) else body


def _fold_case(found: re.Match[str]) -> str:
    word = found["word"]
    letters, lower = word.partition("'")[0], word.lower()
    # "Is" opens a sentence, but "Mb" and "Co" are symbols wherever they stand.
    opens = found["opens"] is not None and letters.istitle() and (len(letters) > 2 or lower in _SHORT_OPENERS)
    shouted = letters.isupper() and len(letters) >= _SHOUTED_LETTERS
    is_optional = letters == "I" or (letters.isalpha() and (opens or shouted))
    return (found["opens"] or "") + (lower if is_optional else word)
