"""The shape and order of a prompt's parts. What changes least stands first, for the provider's prefix cache."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import orjson

from service.context.clipping import Sized, clip_quoted, sized
from service.context.frames import frame
from service.context.pairing import makes_calls
from service.context.preferences import wishes
from service.conversation.messages import RESULT_ROLES, Message, StoredMessage, text_of
from service.conversation.sessions import Summary
from service.tokens.counter import TokenCounter


def arrange(
    *,
    system: Message | None,
    pinned: Sequence[Message],
    summary: Message | None,
    recent: Sequence[Message],
    recalled: Message | None,
    background: Message | None,
    turn: Sequence[Message],
) -> list[Message]:
    return [*_given(system), *pinned, *_given(summary), *recent, *_given(recalled), *_given(background), *turn]


def summary_part(summary: Summary, cap: int | None, counter: TokenCounter) -> Sized:
    return _part("summary", summary.text, cap, counter, through=summary.as_of.date().isoformat())


def background_part(text: str, cap: int | None, counter: TokenCounter) -> Sized:
    return _part("background", text, cap, counter)


def pinned_part(message: StoredMessage, counter: TokenCounter) -> Sized:
    """A pinned message away from its neighbours. A call or a result cannot stand alone, so it is quoted."""
    body = message.body
    if message.role not in RESULT_ROLES and not makes_calls(body):
        return Sized(body, message.tokens)
    calls = [call.get("function", call) for call in body.get("tool_calls") or ()] + _given(body.get("function_call"))
    lines = [text_of(body), *(orjson.dumps(call).decode() for call in calls)]
    return _part("pinned", "\n".join(filter(None, lines)), None, counter, role=message.role)


def wishes_part(message: StoredMessage, counter: TokenCounter) -> Sized:
    """Just the sentences that a long message was pinned for."""
    text = " ".join(dict.fromkeys(wish.sentence for wish in wishes(message.body)))
    return replace(sized({"role": "user", "content": text}, counter), is_excerpt=True)


def _part(tag: str, text: str, cap: int | None, counter: TokenCounter, **attributes: str) -> Sized:
    quote = partial(_quoted, tag, attributes)
    return sized(quote(text), counter) if cap is None else clip_quoted(text, quote, cap, counter)


def _quoted(tag: str, attributes: dict[str, str], text: str) -> Message:
    return {"role": "user", "content": frame(tag, text, **attributes)}


def _given(message: Message | None) -> list[Message]:
    return [] if message is None else [message]
