"""Every call in a prompt is followed by its results, and every tool result follows its call."""

from collections.abc import Sequence

from service.context.clipping import counted
from service.conversation.messages import RESULT_ROLES, Message, StoredMessage, calls_of
from service.tokens.counter import TokenCounter

INTERRUPTED = "[interrupted: no result]"


def pair(messages: Sequence[StoredMessage], counter: TokenCounter) -> tuple[list[StoredMessage], list[int]]:
    """The messages with a stand-in for each missing result, and the seqs of the results dropped for want of a call.

    A stand-in takes the seq of the message before it. A legacy `function` result needs no call, so it is never dropped.
    """
    paired: list[StoredMessage] = []
    orphans: list[int] = []
    awaited: list[Message] = []
    for message in messages:
        body = message.body
        if len(body) == 2 and not awaited and "content" in body and body["role"] != "tool":
            paired.append(message)
            continue
        role = body["role"]
        if role in RESULT_ROLES and _answers(body, awaited):
            paired.append(message)
        elif role == "tool":
            orphans.append(message.seq)
        else:
            if awaited:
                paired += _stand_ins(awaited, paired[-1], counter)
            paired.append(message)
            awaited = _awaited_by(body) if role == "assistant" else []
    if awaited:
        paired += _stand_ins(awaited, paired[-1], counter)
    return paired, orphans


def _awaited_by(body: Message) -> list[Message]:
    return [
        {"role": "function", "name": call.name} if call.id is None else {"role": "tool", "tool_call_id": call.id}
        for call in calls_of(body)
    ]


def _answers(result: Message, awaited: list[Message]) -> bool:
    """Strike out the awaited result that this one is, if any."""
    for index, each in enumerate(awaited):
        if each["role"] == result["role"] and each.get("tool_call_id") == result.get("tool_call_id"):
            del awaited[index]
            return True
    return False


def _stand_ins(awaited: list[Message], last: StoredMessage, counter: TokenCounter) -> list[StoredMessage]:
    results = [counted(each | {"content": INTERRUPTED}, counter) for each in awaited]
    return [
        StoredMessage(last.owner, last.seq, each.body, each.tokens, last.counter, last.created_at) for each in results
    ]
