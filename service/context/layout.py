"""The messages that carry a prompt's quoted parts: the summary, background and pins."""

from dataclasses import replace
from functools import partial

import orjson

from service.context.clipping import Counted, counted
from service.context.frames import frame
from service.context.preferences import find_preferences
from service.context.truncation import truncate_quoted
from service.conversation.messages import RESULT_ROLES, Message, StoredMessage, calls_of, makes_calls, text_of
from service.conversation.sessions import Summary
from service.tokens.counter import TokenCounter


def summary_part(summary: Summary, cap: int | None, counter: TokenCounter) -> Counted:
    return _part("summary", summary.text, cap, counter, through=summary.as_of.date().isoformat())


def background_part(text: str, cap: int | None, counter: TokenCounter) -> Counted:
    return _part("background", text, cap, counter)


def pinned_part(message: StoredMessage, counter: TokenCounter) -> Counted:
    """A pinned message away from its neighbours. A call or a result cannot stand alone, so it is quoted."""
    body = message.body
    if message.role not in RESULT_ROLES and not makes_calls(body):
        return Counted(body, message.tokens)
    calls = [{"name": call.name, "arguments": call.arguments} for call in calls_of(body)]
    lines = [text_of(body), *(orjson.dumps(call).decode() for call in calls)]
    return _part("pinned", "\n".join(filter(None, lines)), None, counter, role=message.role)


def preference_part(message: StoredMessage, counter: TokenCounter) -> Counted:
    """Just the sentences that a long message was pinned for."""
    sentences = dict.fromkeys(each.sentence for each in find_preferences(message.body))
    text = text_of(message.body)
    shown = tuple((start, start + len(each)) for each in sentences if (start := text.find(each)) >= 0)
    return replace(counted({"role": "user", "content": " ".join(sentences)}, counter), shown=shown)


def _part(tag: str, text: str, cap: int | None, counter: TokenCounter, **attributes: str) -> Counted:
    quote = partial(_quoted, tag, attributes)
    return counted(quote(text), counter) if cap is None else truncate_quoted(text, quote, cap, counter)


def _quoted(tag: str, attributes: dict[str, str], text: str) -> Message:
    return {"role": "user", "content": frame(tag, text, **attributes)}
