"""The user's sentences that may become entries, each with the question that it answered."""

import re
from collections.abc import Iterator

from service.conversation.frozen import frozen
from service.conversation.messages import StoredMessage, text_of
from service.profiles.entries import LONGEST_ENTRY
from service.recall.cues import Cue, Statement, read_sentences
from service.search.terms import terms_of
from service.tokens.counter import TokenCounter

_QUESTION_MARKS = ("?", "？", "؟")
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_ABBREVIATION = re.compile(r"\b[A-Z][a-z]{0,2}\. $")
"""As in "12 Mill St. Apt. 4", which is one sentence."""
_PERSONAL = Cue.SELF | Cue.LIMIT | Cue.CHANGE | Cue.NUMBER
_CLAUSE_END = re.compile(r"[,;:，；：、—]")
_ENDS = 2000
"""Characters read at each end of a message. People write before and after what they paste."""
_LONGEST_QUESTION = 120
"""Characters."""
_LINE_TOKENS = 4
"""For a sentence's number and line break."""


@frozen
class Sentence:
    message: StoredMessage
    text: str
    question: str = ""
    """What the assistant had just asked. Only a message's first sentence has it."""


def sentences_of(
    message: StoredMessage, previous: StoredMessage | None, room: int, counter: TokenCounter
) -> tuple[list[Sentence], int]:
    """As many as fit `room`, first those that speak of their writer, and the tokens that they take."""
    question = _last_question(previous) if previous and previous.role == "assistant" else ""
    found = [each for each in _sentences(text_of(message.body)) if not _only_asks(*each)]
    chosen, tokens = [], counter.text(question)
    for place in sorted(range(len(found)), key=lambda place: not found[place][1] & _PERSONAL):
        if tokens + (cost := counter.text(found[place][0]) + _LINE_TOKENS) <= room:
            chosen.append(place)
            tokens += cost
    ordered = [found[place][0] for place in sorted(chosen)]
    return [
        Sentence(message, text, "" if place else question) for place, text in enumerate(ordered)
    ], tokens if chosen else 0


def _only_asks(text: str, cues: int) -> bool:
    """Whether it is a question of one clause, with no word for a limit or a change. Weak models choose those too."""
    return text.endswith(_QUESTION_MARKS) and not cues & (Cue.LIMIT | Cue.CHANGE) and not _CLAUSE_END.search(text)


def _sentences(text: str) -> Iterator[tuple[str, int]]:
    """Each with its cues, but for those of nothing but common words. Every one is a verbatim part of `text`."""
    between_code = _CODE.split(text)
    for prose in between_code[:2] + between_code[2:][-2:]:
        if len(prose) <= 2 * _ENDS:
            found = _joined(prose)
        else:
            found = [*_joined(prose[:_ENDS])[:-1], *_joined(prose[-_ENDS:])[1:]]
        yield from (each for each in found if len(each[0]) <= LONGEST_ENTRY and terms_of(each[0]))


def _joined(prose: str) -> list[tuple[str, int]]:
    found: list[Statement] = []
    for each in read_sentences(prose)[1]:
        if found and _ABBREVIATION.search(prose, found[-1].start, found[-1].end):
            last = found.pop()
            each = Statement(last.start, each.end, last.cues | each.cues)
        found.append(each)
    return [(prose[each.start : each.end].strip(), each.cues) for each in found]


def _last_question(reply: StoredMessage) -> str:
    asked = [text for text, _ in _joined(text_of(reply.body)[-_ENDS // 4 :]) if text.endswith(_QUESTION_MARKS)]
    return asked[-1][-_LONGEST_QUESTION:] if asked else ""
