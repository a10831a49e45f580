"""What a turn is looking for, and how much it leans on the past."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from itertools import islice

from service.conversation.messages import StoredMessage, text_of
from service.recall.periods import periods_in
from service.search.terms import term_of, words_of

_ENDS = 600
"""Of a long turn only this many characters at each end are read: that is where its request stands."""

_IRREGULAR_PAST = "(?:was|had|did|got|went|made|took|bought|said|told|saw|met|spent|paid|gave|left|chose)"
_SENTENCE = re.compile(r"(?:[^.!?。！？\n]+|\.(?=\w)|(?<=\b\w)\.|(?<=\b(?:dr|mr|ms|st|vs))\.)+[.!?。！？]*")
_OPENS_ASKING = re.compile(
    r"\W*(?:(?:and|so|but|now|ok|please|hey),? )*"
    r"(?:what|when|where|which|who|whose|why|how|did|do|does|is|are|was|were|has|can|could"
    r"|tell|remind|give|list|show|repeat|recall|recap|summari[sz]e|find|name|quote)\b"
)
_ASKS = re.compile(r"\?|？|¿|吗|呢|什么|哪|多少|几|谁|怎么|告诉我|再说|提醒我|总结")
_SHARED_PAST = re.compile(
    r"\b(?:remind me|remember|recall|earlier|previous(?:ly)?|last time|so far|i (?:forg[eo]t|mentioned|told you)"
    r"|(?:did|have) (?:we|you (?:say|tell|give|mention|recommend|suggest))"
    r"|(?:you|we) (?:had |have )?(?:(?!need)\w{2,}ed|said|told|gave|wrote|made|sent|spoke))\b"
    r"|之前|以前|刚才|上次|前面|来着|再说|记得|记住|忘了|说过|提到|提过|聊过"
)
_YOUR_WORDS = re.compile(
    r"\byou (?:had |have )?(?:(?!need)\w{2,}ed|said|told|gave|wrote|made|sent)\b"
    r"|\bdid you\b|\bour (?:previous|last|earlier)\b|[你您].{0,3}(?:说|推荐的|提到|给的)|再说"
)
_OWN_LIFE = re.compile(
    r"\b(?:my|mine|our|(?:did|(?<!how )do|have|had|am|was) i"
    rf"|i(?:['’]ve|['’]d| (?!need)\w{{2,}}ed| {_IRREGULAR_PAST}))\b"
    r"|(?<![帮给诉为替])我(?![们也还]?[想要打准需该应能可])"
)
_PAST_TENSE = re.compile(r"\b(?:did|was|were|had|(?:who|what) \w{2,}ed)\b|当时|那[次天]")
_SEEKS_ADVICE = re.compile(
    r"\b(?:(?:can|could|would|will) you|(?:can|could|should|how do) i|do you (?:have|think|know)|any)\b|推荐|建议|帮我"
)
_POINTS_BACK = re.compile(
    r"^\W*(?:and|also|what about|how about)\b|\b(?:it|its|that|this|they|them|their|those|there|he|him|his|she|her)\b"
    r"|[它他她这那该呢]"
)
_WHEN = re.compile(r"\b(?:when|how long|ago|(?:what|which) (?:year|month|date|day))\b|什么时候|哪[天年]|多久")

_SHORT_TURN = 200
_SHORT_FOLLOW_UP = 3
_FOLLOW_UP_MESSAGES = 6
_BORROWED = 0.6


class Need(Enum):
    STATEMENT = auto()
    QUESTION = auto()
    LIKELY = auto()
    """A question in the past tense, or one that asks advice about the user's own things."""
    MEMORY = auto()
    """A question about what was said, or about someone who took part."""


@dataclass(frozen=True, slots=True)
class Query:
    text: str
    """What to embed."""
    terms: dict[int, float]
    """With a weight of 1 for the turn's own, and less for those borrowed from the turns before it."""
    need: Need
    periods: list[int]
    speaker: int = 0
    about_user: bool = False
    about_assistant: bool = False
    asks_when: bool = False


def read_query(text: str, today: date, speakers: frozenset[int], earlier: Iterable[StoredMessage] = ()) -> Query:
    """`earlier` runs back from the message before this one."""
    text = _ends(text)
    lower = text.lower()
    terms = _terms(text, 1.0)
    named = speakers.intersection(terms)
    if len(named) < len(terms):  # In the text a speaker's name is mostly a greeting, and says nothing of the topic.
        terms = {term: weight for term, weight in terms.items() if term not in named}
    asked = " ".join([each for each in _SENTENCE.findall(lower) if _ASKS.search(each) or _OPENS_ASKING.match(each)])
    if not asked and not _SHARED_PAST.search(lower):
        return Query(text, terms, Need.STATEMENT, [])

    about_assistant = bool(_YOUR_WORDS.search(lower))
    about_user = not about_assistant and not named and bool(_OWN_LIFE.search(asked))
    is_mostly_question = 2 * len(asked) > len(lower)
    looks_back = _SHARED_PAST.search(lower if is_mostly_question or len(lower) <= _SHORT_TURN else asked) or (
        is_mostly_question and (named or (about_user and not _SEEKS_ADVICE.search(asked)))
    )
    is_likely = is_mostly_question and (about_user or _PAST_TENSE.search(asked))
    if not named and _is_follow_up(lower, len(terms), bool(looks_back)):
        context = _antecedents(earlier)
        terms = _terms(context, _BORROWED) | terms
        text = f"{text}\n{context}".rstrip()
    return Query(
        text,
        terms,
        Need.MEMORY if looks_back else Need.LIKELY if is_likely else Need.QUESTION,
        periods_in(lower, today),
        speaker=min(named) if len(named) == 1 else 0,
        about_user=about_user,
        about_assistant=about_assistant,
        asks_when=bool(_WHEN.search(asked)),
    )


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]}\n{text[-_ENDS:]}"


def _terms(text: str, weight: float) -> dict[int, float]:
    return dict.fromkeys(filter(None, map(term_of, words_of(text))), weight)


def _is_follow_up(lower: str, terms: int, looks_back: bool) -> bool:
    return (terms <= _SHORT_FOLLOW_UP and bool(_POINTS_BACK.search(lower))) or (terms == 1 and not looks_back)


def _antecedents(earlier: Iterable[StoredMessage]) -> str:
    """The dialogue back to the last user message that stands by itself."""
    texts = []
    for message in islice(earlier, _FOLLOW_UP_MESSAGES):
        if message.role in ("user", "assistant"):
            texts.append(text := text_of(message.body)[: _ENDS // 2])
            if message.role == "user" and not _is_follow_up(text.lower(), len(_terms(text, 1.0)), False):
                break
    return "\n".join(reversed(texts))
