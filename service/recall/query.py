"""The query that a turn makes of the past: its terms, and what its wording adds to them."""

import re
from collections.abc import Collection, Iterable
from datetime import date
from itertools import islice

from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage, text_of
from service.recall.cues import Cue, cues_in
from service.recall.periods import periods_in
from service.search.terms import terms_of, words_of

_ENDS = 600
"""Characters. Of a long turn only so many at each end are read: that is where its request stands."""
_FOLLOW_UP_TERMS = 3
"""A turn with no more terms than this may lean on those before it: "and its phone number?"."""
_FOLLOW_UP_MESSAGES = 6
"""How far back a follow-up looks for its subject."""
_BORROWED_WEIGHT = 0.6
"""Of a term taken from those messages, against 1 for the turn's own."""


class _Wording:
    """Whole words, or phrases of scripts that set no words apart. Two patterns are several times as quick as one."""

    def __init__(self, words: str, phrases: str) -> None:
        self._words, self._phrases = re.compile(rf"\W(?:{words})\b"), re.compile(phrases)

    def is_in(self, lower: str) -> bool:
        return bool(self._words.search(f" {lower}") or (not lower.isascii() and self._phrases.search(lower)))


_PAST_TALK = _Wording(
    r"remind me|remember|recall|earlier|previous(?:ly)?|last time|so far|(?:i|you|we) (?:said|told|mentioned)",
    r"之前|以前|刚才|上次|前面|记得|记住|忘了|说过|提到|提过|聊过",
)
_ASKS_FACT = _Wording(
    r"did|was(?! wonder| think)|were|ago|had|(?:have|has|am) (?:i|we|he|she)|(?<!how )do i", r"当时|那[次天]"
)
_WHEN = _Wording(r"when|how long|ago|(?:day|week|month|year|date)s?", r"什么时候|哪[天年]|多久")
_PRONOUNS = _Wording(
    r"it|its|that|this|they|them|their|those|there|he|him|his|she|her", r"[它他她这那该呢]|そ[れのこ]|그[것거곳 ]"
)
_GOES_ON = re.compile(r"\W*(?:and|also|what about|how about|und|et|y|e|а|и)\b")
_ASSISTANTS_WORDS = _Wording(
    r"you (?:had |have )?(?:(?!need)\w{2,}ed|said|told|gave|wrote|made|sent)|did you",
    r"[你您].{0,3}(?:说|提到|给的|写的)",
)


@frozen
class Query:
    text: str
    """What to embed."""
    terms: dict[int, float]
    """With a weight of 1 for the turn's own, and less for those borrowed from the turns before it."""
    periods: list[int]
    speakers: frozenset[int]
    """Those of the conversation's speakers that it names."""
    is_question: bool
    is_request: bool
    is_about_self: bool
    is_about_assistant: bool
    """It speaks of something that the assistant said or made."""
    asks_when: bool
    asks_fact: bool
    """It asks what happened, or how things stand with the user."""
    cites_past_talk: bool
    points_back: bool
    """It leans on the turns just before it, with few words or with one such as "that"."""


def read_query(text: str, today: date, speakers: Collection[int], earlier: Iterable[StoredMessage] = ()) -> Query:
    """`earlier` runs back from the message before this one."""
    if len(text) > 2 * _ENDS:
        text = f"{text[:_ENDS]}\n{text[-_ENDS:]}"
    lower, words = text.lower(), words_of(text)
    terms, cues = dict.fromkeys(terms_of(text, words), 1.0), cues_in(text, words)
    named = frozenset(terms.keys() & speakers)
    if named and len(named) < len(terms):  # In the history a name is mostly a greeting, and says nothing of the topic.
        terms = {term: weight for term, weight in terms.items() if term not in named}
    asks_fact, past_talk = _ASKS_FACT.is_in(lower), _PAST_TALK.is_in(lower)
    is_follow_up = not named and _is_follow_up(lower, len(terms), asks_fact or past_talk)
    if is_follow_up:
        subject = _subject(earlier) if terms else ""
        terms = dict.fromkeys(terms_of(subject), _BORROWED_WEIGHT) | terms
        text = f"{text}\n{subject}".rstrip()
    return Query(
        text,
        terms,
        periods_in(lower, today),
        named,
        is_question=bool(cues & Cue.QUESTION),
        is_request=bool(cues & Cue.REQUEST),
        is_about_self=bool(cues & Cue.SELF),
        is_about_assistant=_ASSISTANTS_WORDS.is_in(lower),
        asks_when=_WHEN.is_in(lower),
        asks_fact=asks_fact,
        cites_past_talk=past_talk,
        points_back=is_follow_up or _points_back(lower),
    )


def _is_follow_up(lower: str, terms: int, looks_back: bool) -> bool:
    return (terms <= 1 and not looks_back) or (terms <= _FOLLOW_UP_TERMS and _points_back(lower))


def _points_back(lower: str) -> bool:
    return _GOES_ON.match(lower) is not None or _PRONOUNS.is_in(lower)


def _subject(earlier: Iterable[StoredMessage]) -> str:
    """The dialogue back to the last user message that stands by itself."""
    texts = []
    for message in islice(earlier, _FOLLOW_UP_MESSAGES):
        if message.role in ("user", "assistant"):
            texts.append(text := text_of(message.body)[: _ENDS // 2])
            if message.role == "user" and not _is_follow_up(text.lower(), len(set(terms_of(text))), False):
                break
    return "\n".join(reversed(texts))
