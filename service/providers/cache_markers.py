"""Where a prompt asks the provider's prefix cache to read and write.

Claude and GPT-5.6 and later cache only at markers, charge a quarter more for what they write, and take four markers a
request. So a marker goes only where a later request will repeat the prefix, or where an earlier one wrote it.
"""

from collections.abc import Iterator
from typing import Any

from service.conversation.messages import Message
from service.conversation.prompt_parts import PARTS
from service.conversation.replies import Call
from service.conversation.settings.providers import PrefixCache
from service.providers.parts import CACHE_MARK, Part, is_blank

MARKERS: dict[PrefixCache, dict[str, Any]] = {
    "cache_control": {"cache_control": {"type": "ephemeral"}},
    "breakpoints": {"prompt_cache_breakpoint": {"mode": "explicit"}},
}
_MARKER_FIELDS = frozenset(field for marker in MARKERS.values() for field in marker)
_MOST_MARKERS = 4
_CALLERS_CONTROLS = ("cache_control", "prompt_cache_options")


def marked(call: Call, messages: list[Message], style: PrefixCache) -> list[Message]:
    """`messages` are the call's, or stand in for them one by one."""
    if style not in MARKERS or not call.part_ends:
        return messages
    places: set[int] = set()
    for end in prefix_ends(call):
        while end and not _takes_marker(messages[end - 1], style):
            end -= 1
        if end and len(places) < _MOST_MARKERS:
            places.add(end - 1)
    messages = list(messages)
    for place in places:
        messages[place] = messages[place] | {CACHE_MARK: True}
    return messages


def _takes_marker(message: Message, style: PrefixCache) -> bool:
    if message["role"] == "assistant" and style == "breakpoints":  # OpenAI takes none on what its model wrote.
        return False
    return bool(message.get("content")) and not is_blank(message)


def cache_params(call: Call, style: PrefixCache) -> dict[str, Any]:
    """The call's parameters, with those that steer the cache. A caller's own go: it cannot know the layout."""
    params = call.params
    if style in MARKERS and params:
        params = {name: value for name, value in params.items() if name not in _CALLERS_CONTROLS}
        if isinstance(tools := params.get("tools"), list):
            params["tools"] = [unmarked(tool) if isinstance(tool, dict) else tool for tool in tools]
    if style == "breakpoints":  # Otherwise OpenAI would write the whole prompt too, summaries and background included.
        params = params | {"prompt_cache_options": {"mode": "explicit"}}
    if style in ("breakpoints", "key") and call.conversation:
        params = {"prompt_cache_key": call.conversation} | params
    return params


def unmarked(part: Part) -> Part:
    """Without a caller's marker. Stored with their messages, those would soon be more than a provider allows."""
    if _MARKER_FIELDS.isdisjoint(part):
        return part
    return {field: value for field, value in part.items() if field not in _MARKER_FIELDS}


def prefix_ends(call: Call) -> Iterator[int]:
    """The lengths of the prefixes worth a marker, the most valuable first."""
    messages = call.messages
    rarely = at_fold = steady = 0
    has_changing_part = False
    for name, end in call.part_ends.items():
        changes = PARTS[name].changes
        has_changing_part |= changes == "every_turn"
        if name != "new" and not has_changing_part:
            rarely = end if changes == "rarely" else rarely
            at_fold = end if changes != "grows" else at_fold
            steady = end
    is_loop = messages[-1]["role"] == "tool"
    yield steady
    # The next step of a tool loop repeats even the parts that change with each turn.
    if is_loop or not has_changing_part:
        yield len(messages)
    # Where the previous request wrote: before the reply that it got, or before its turn.
    if is_loop:
        yield _last(messages, "assistant", len(messages))
    else:
        yield _last(messages, "user", steady)
    yield rarely
    yield at_fold


def _last(messages: list[Message], role: str, end: int) -> int:
    """The index of the last run of messages of that role before `end`."""
    at = next((at for at in reversed(range(end)) if messages[at]["role"] == role), 0)
    while at and messages[at - 1]["role"] == role:
        at -= 1
    return at
