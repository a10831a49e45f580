"""Whether a reply is a summary, judged by what it keeps of its input, so that a refusal fails in any language."""

import re

from service.search.splitting import split
from service.search.terms import terms_of, words_of

RICH = 24
"""Terms. A summary with this many sets the full standard for those after it."""
_PART_EXPECTED = 3
"""A reply must keep a third as many terms as the standard. A refusal that names its topic keeps about five."""
_INPUT_PER_TERM = 4
"""The standard is at most a quarter of the input's terms, so that a short dialogue may have a short summary."""
_PART_REWRITTEN = 10
"""A rewrite that shrinks by half must keep a tenth of the terms of the text that it replaces."""
_REFUSAL = re.compile(
    r"^\W*(?:sorry|(?:my )?apologies|as an ai)\b|\bI(?: am|['’]m)(?: \w+)? (?:sorry|unable|not able|not going)\b"
    r"|\bI (?:can['’]?t|can ?not|won['’]?t|will not|apologi[sz]e|(?:must|have to) decline)\b"
    r"|\b(?:tut mir leid|kann ich|ich kann|désolé|je ne peux|lo siento|no puedo|desculpe|não posso|non posso"
    r"|mi dispiace|ik kan|przepraszam|nie mogę|üzgünüm|maaf|xin lỗi|извините|не могу|вибачте|не можу|آسف|عذر|क्षमा|माफ)"
    r"|抱歉|对不起|對不起|我[还還]?(?:无法|無法|不能)|换个话题|申し訳|できません|죄송|수 없습니다|ขออภัย",
    re.IGNORECASE,
)
_OPENING_CHARS = 100
_READ_AT_ONCE = 2000
"""Bytes."""


def opens_like_refusal(reply: str) -> bool:
    """Whether it opens with an apology or "I cannot". That only raises the standard, since a summary may quote one."""
    return _REFUSAL.search(reply[:_OPENING_CHARS].partition("\n")[0]) is not None


def terms(text: str) -> set[int]:
    """The terms that tell something. A refusal, too, repeats the words of the instructions."""
    return _all_terms(text) - _INSTRUCTED


def _all_terms(text: str) -> set[int]:
    return {term for word in set(words_of(text)) if len(word) > 1 for term in terms_of("", [word])[:1]}


_INSTRUCTED = _all_terms("summary summaries summarise summarize merge conversation new dialogue user assistant")


def loses_too_much(reply: str, *, replaced: str, read: str, earlier: str, standard: int, is_long: bool) -> bool:
    """Whether `reply`, written from the text that it would replace and from `read`, keeps too little of them.

    `earlier` is the session's summary so far, and `standard` is how many terms a summary can be expected
    to have. A long reply that replaces nothing passes, since it may be in another language than the dialogue.
    """
    if not (old := terms(replaced)) and is_long:
        return False
    said, given = terms(reply), set(old)
    if len(old) > 1 and len(reply) < len(replaced) // 2 and len(said & old) * _PART_REWRITTEN < len(old):
        return True
    for start, end in split(read, _READ_AT_ONCE):
        if len(said & given) >= RICH // _PART_EXPECTED:  # Enough by any standard, so the rest need not be read.
            return False
        given |= terms(read[start:end])
    standard, known = max(standard, len(old)), terms(earlier)
    if min(standard, len(given)) < 2:
        return False
    if 2 * len(said & known) >= max(len(said), 4):  # Brief, but mostly about what the summary is about.
        return False
    expected = min(standard, len(given) // _INPUT_PER_TERM, RICH) // _PART_EXPECTED
    return len(said & (given | known)) < max(expected, 1)
