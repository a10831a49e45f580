"""Automatic pins: new messages that hold a keyword or state a preference."""

from collections.abc import Sequence

from service.context.preferences import find_preferences
from service.conversation.messages import StoredMessage, text_of
from service.conversation.options import ContextOptions
from service.conversation.sessions import MAX_PINS, Pin

_PRIORITY = {"keyword": 0, "preference": 1, "manual": 2}


def notice(pins: tuple[Pin, ...], new: Sequence[StoredMessage], options: ContextOptions) -> tuple[Pin, ...]:
    """The session's pins after these messages, by seq: the same tuple if nothing changes.

    A message may have several pins, one for each reason and topic, so that it stays while any of them stands.
    """
    keywords = [each.casefold() for each in options.pin_keywords]
    by_keyword: list[Pin] = []
    by_topic: dict[str, Pin] = {}
    for message in new:
        if keywords:
            folded = text_of(message.body).casefold()
            if any(each in folded for each in keywords):
                by_keyword.append(Pin(message.seq, "keyword"))
        if options.notice_preferences and message.role == "user":
            for preference in find_preferences(message.body):
                by_topic[preference.topic] = Pin(message.seq, "preference", preference.topic)
    if not by_keyword and not by_topic:
        return pins
    standing = [pin for pin in pins if pin.reason != "preference" or pin.topic not in by_topic]
    ranked = sorted(
        dict.fromkeys([*standing, *by_keyword, *by_topic.values()]), key=lambda pin: (_PRIORITY[pin.reason], pin.seq)
    )
    manual = sum(pin.reason == "manual" for pin in ranked)
    noticed = tuple(sorted(ranked[-max(MAX_PINS, manual) :], key=lambda pin: pin.seq))
    return pins if set(noticed) == set(pins) else noticed
