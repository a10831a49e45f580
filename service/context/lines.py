"""The lines that quote passages: a speaker's name and the words, with their token count."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter

from service.context.stitching import has_seams, line_tokens
from service.conversation.messages import Line, Message, Passage, quotable_text
from service.tokens.counter import TokenCounter

LABEL_TOKENS = 1
"""The estimate for a speaker's name."""
_MESSAGE_ID = attrgetter("message_id")


def lines_of(ordered: Sequence[Passage], counter: TokenCounter) -> tuple[Sequence[Passage], list[Line]]:
    """Each message's first passage, and the line of all its passages."""
    if len(set(map(_MESSAGE_ID, ordered))) == len(ordered):
        return ordered, [line_of(each, counter) for each in ordered]
    groups = [list(passages) for _, passages in groupby(ordered, _MESSAGE_ID)]
    lines = [_line(each, counter) if len(each) > 1 else line_of(each[0], counter) for each in groups]
    return [each[0] for each in groups], lines


def line_of(passage: Passage, counter: TokenCounter) -> Line:
    """It is kept with the passage, for the next turn that quotes it."""
    if not (line := passage.line) or line.counter != counter.name:
        line = passage.line = _line((passage,), counter)
    return line


def _line(passages: Sequence[Passage], counter: TokenCounter) -> Line:
    """Passages of one message, in order. `…` marks words left out."""
    message, end, words = passages[0].message, 0, ""
    for each in passages:
        words += each.words if each.start == end else f"…{each.words}"
        end = each.end
    is_cut = end < len(quotable_text(message.body))
    is_whole = not (is_cut or passages[0].start) and len(passages) == 1
    label, words = f"{_speaker(message.body)}: ", f"{words}…" if is_cut else words
    if has_seams(counter) and not label.startswith("/"):
        tokens, apart = line_tokens(label, words, message if is_whole else None, counter)
        return Line(label + words, counter.name, tokens, apart, is_exact=True)
    estimate = sum([each.tokens for each in passages]) + LABEL_TOKENS
    return Line(label + words, counter.name, estimate, estimate, is_exact=False)


def _speaker(body: Message) -> str:
    name, role = body.get("name"), str(body["role"])
    return " ".join(name[:64].split()) or role if isinstance(name, str) else role
