"""Tool calls and their results, arranged as a provider wants them. No I/O.

The log keeps messages as they came. A provider wants each reply in one message, and each result right after its call.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from service.context.clipping import counted
from service.context.text_cache import TextCache
from service.conversation.errors import InvalidRequest
from service.conversation.messages import PRIVATE_FIELD, RESULT_ROLES, Message, StoredMessage, bytes_in_memory, text_of
from service.tokens.counter import TokenCounter

CALL_EXTRAS = "call_extras"
"""Under a message's private field: the `extra_content` of its reply's calls, by call id."""

_JOINED: TextCache[tuple[StoredMessage, list[StoredMessage]]] = TextCache(
    lambda held: 2 * bytes_in_memory(held[0].body)
)


def reply_runs(bodies: Sequence[Message]) -> Iterator[slice]:
    """Each stretch of messages that are the parts of one reply: its reasoning, its text and its parallel calls."""
    start, has_text, has_calls = 0, False, False
    for at, body in enumerate(bodies):
        is_part = body["role"] == "assistant" and "function_call" not in body
        says = is_part and bool(body.get("content") or body.get("refusal"))
        if not is_part or (says and has_text and not has_calls):
            if at - start > 1:
                yield slice(start, at)
            start, has_text, has_calls = at + (not is_part), False, False
        if is_part:
            has_text, has_calls = has_text or says, has_calls or "tool_calls" in body
    if len(bodies) - start > 1:
        yield slice(start, len(bodies))


def join_reply(parts: Sequence[Message]) -> Message:
    """The one message that a run of parts stands for."""
    joined: Message = {key: value for part in parts for key, value in part.items() if key != PRIVATE_FIELD}
    said = [part for part in parts if part.get("content")]
    joined["content"] = "".join(map(text_of, said)) if len(said) > 1 else said[0]["content"] if said else None
    private: dict[str, Any] = {}
    for key, value in (item for part in parts for item in part.get(PRIVATE_FIELD, {}).items()):
        if isinstance(value, dict):
            private.setdefault(key, {}).update(value)
        else:
            private.setdefault(key, value)
    extras = private.pop(CALL_EXTRAS, {})
    if calls := [call for part in parts for call in part.get("tool_calls") or ()]:
        joined["tool_calls"] = [
            call | {"extra_content": extras[call["id"]]} if call["id"] in extras else call for call in calls
        ]
    return joined | {PRIVATE_FIELD: private} if private else joined


def arranged(
    recent: Sequence[StoredMessage], new: Sequence[StoredMessage], counter: TokenCounter
) -> tuple[list[StoredMessage], list[StoredMessage]]:
    """`recent` and `new` for a prompt. A new result that answers no open call is refused, rather than left out."""
    log = [*recent, *new]
    # Most logs have neither adjacent replies nor results, which the roles' initials show far more cheaply.
    initials = "".join([message.role[0] for message in log])
    if "aa" in initials:
        for run in reversed(list(reply_runs([message.body for message in log]))):
            log[run] = [_joined(log[run], counter)]
    first_new = new[0].seq if new else None
    if "t" in initials:
        log = _with_calls_at_their_results(log, first_new, counter)
    cut = len(log) if first_new is None else bisect_left(log, first_new, key=lambda message: message.seq)
    return log[:cut], log[cut:]


def _joined(parts: list[StoredMessage], counter: TokenCounter) -> StoredMessage:
    """The same object on every turn, while the process holds the parts. The cache keeps them alive for their ids."""

    def join() -> tuple[StoredMessage, list[StoredMessage]]:
        # Parallel calls have a framing of their own, so the whole can cost more than its parts.
        whole = counted(join_reply([part.body for part in parts]), counter)
        return replace(parts[0], body=whole.body, tokens=whole.tokens), parts

    return _JOINED.get((counter.name, *map(id, parts)), join)[0]


def _with_calls_at_their_results(
    log: list[StoredMessage], first_new: int | None, counter: TokenCounter
) -> list[StoredMessage]:
    """Where others spoke between a call and its result, the call moves down to the result and takes its seq."""
    placed: list[StoredMessage] = []
    unanswered: dict[str, list[tuple[int, dict[str, Any]]]] = {}
    lost: defaultdict[int, set[str]] = defaultdict(set)
    gained: defaultdict[int, list[dict[str, Any]]] = defaultdict(list)
    answering = None
    for message in log:
        body = message.body
        if body["role"] not in RESULT_ROLES:
            answering = len(placed) if "tool_calls" in body else None
            for call in body.get("tool_calls") or ():
                unanswered.setdefault(call["id"], []).append((len(placed), call))
        elif waiting := unanswered.get(body.get("tool_call_id", "")):
            made_at, call = waiting.pop()
            if made_at != answering:
                maker = placed[made_at]
                if answering is None:
                    answering = len(placed)
                    placed.append(
                        replace(maker, seq=message.seq, body=maker.body | {"content": None, "tool_calls": []})
                    )
                lost[made_at].add(call["id"])
                gained[answering].append(call)
        elif body["role"] == "tool" and first_new is not None and message.seq >= first_new:
            raise InvalidRequest(
                f"The tool result for `{body['tool_call_id'][:100]}` answers no open call. Each result must come "
                "after the assistant message that made its call, once.",
                code="no_matching_tool_call",
                param="messages",
            )
        placed.append(message)
    for at in sorted(lost.keys() | gained.keys(), reverse=True):
        message = placed[at]
        calls = [call for call in message.body["tool_calls"] if call["id"] not in lost[at]] + gained[at]
        body = message.body | {"tool_calls": calls}
        if lost[at]:
            # Signed reasoning may be sent only once, and has gone with the call.
            body = {key: value for key, value in body.items() if key != "reasoning_details" and value != []}
        stays = calls or body.get("content")
        placed[at : at + 1] = [replace(message, body=body, tokens=counter.message(body))] if stays else []
    return placed
