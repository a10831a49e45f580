"""Every call in a prompt is followed by its results, and every tool result follows its call."""

from collections.abc import Sequence
from operator import attrgetter

from service.context.clipping import counted
from service.conversation.messages import RESULT_ROLES, Message, StoredMessage
from service.tokens.counter import TokenCounter

INTERRUPTED = "[interrupted: no result]"
_IS_STEP = attrgetter("is_step")


def pair(messages: Sequence[StoredMessage], counter: TokenCounter) -> tuple[list[StoredMessage], list[int]]:
    """The messages with a stand-in for each missing result, and the seqs of the results dropped for want of a call.

    A stand-in takes the seq of the message before it. A legacy `function` result needs no call, so it is never dropped.
    """
    if not any(map(_IS_STEP, messages)):
        return list(messages), []
    paired: list[StoredMessage] = []
    orphans: list[int] = []
    awaited: list[str | None] = []
    caller: Message = {}
    for message in messages:
        body = message.body
        role = body["role"]
        if role in RESULT_ROLES and (call_id := body.get("tool_call_id") if role == "tool" else None) in awaited:
            awaited.remove(call_id)
        elif role == "tool":
            orphans.append(message.seq)
            continue
        else:
            if awaited:
                paired += _stand_ins(caller, awaited, paired[-1], counter)
            caller, awaited = body, _call_ids(body) if role == "assistant" else []
        paired.append(message)
    if awaited:
        paired += _stand_ins(caller, awaited, paired[-1], counter)
    return paired, orphans


def _call_ids(body: Message) -> list[str | None]:
    """None stands for a legacy call, which has no id."""
    if calls := body.get("tool_calls"):
        return [call.get("id") for call in calls]
    return [None] if body.get("function_call") else []


def _stand_ins(
    caller: Message, awaited: list[str | None], last: StoredMessage, counter: TokenCounter
) -> list[StoredMessage]:
    legacy = {"role": "function", "name": (caller.get("function_call") or {}).get("name")}
    bodies = [legacy if each is None else {"role": "tool", "tool_call_id": each} for each in awaited]
    results = [counted(body | {"content": INTERRUPTED}, counter) for body in bodies]
    return [
        StoredMessage(last.owner, last.seq, each.body, each.tokens, last.counter, last.created_at) for each in results
    ]
