"""Tool calls and their results, arranged as a provider wants them. No I/O."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from service.conversation.errors import InvalidRequest
from service.conversation.messages import RESULT_ROLES, Message, StoredMessage


def joined_reply(first: Message, second: Message) -> Message | None:
    """The one reply that two adjacent messages are parts of, if they are: its text, and calls made in parallel."""
    if first["role"] != "assistant" or second["role"] != "assistant":
        return None
    if first.get("content") is not None and not (second.get("tool_calls") and not second.get("content")):
        return None
    joined = first | second | {"content": first.get("content") or second.get("content")}
    if calls := [*(first.get("tool_calls") or ()), *(second.get("tool_calls") or ())]:
        joined["tool_calls"] = calls
    return joined


def join_parallel_calls(messages: list[StoredMessage]) -> list[StoredMessage]:
    """A client may store each call as a message of its own, but a provider wants parallel calls in one."""
    joined: list[StoredMessage] = []
    for message in messages:
        parallel = "tool_calls" in message.body and joined and "tool_calls" in joined[-1].body
        if parallel and (body := joined_reply(joined[-1].body, message.body)):
            joined[-1] = replace(joined[-1], body=body, tokens=joined[-1].tokens + message.tokens)
        else:
            joined.append(message)
    return joined


def check_results(recent: Sequence[StoredMessage], new: Sequence[StoredMessage]) -> None:
    """Refuse a new tool result that answers no open call. The builder would have to leave it out in silence."""
    if not any(message.role == "tool" for message in new):
        return
    start = next((i for i in reversed(range(len(recent))) if recent[i].role not in RESULT_ROLES), 0)
    waiting: list[str] = []
    for message in chain(recent[start:], new):
        if message.role not in RESULT_ROLES:
            waiting = [call.get("id") for call in message.body.get("tool_calls") or ()]
        elif message.body.get("tool_call_id") in waiting:
            waiting.remove(message.body["tool_call_id"])
        elif message.role == "tool" and message.seq >= new[0].seq:
            raise InvalidRequest(
                f"The tool result for `{message.body['tool_call_id'][:100]}` answers no open call. Results must "
                "follow the assistant message that made the call, one for each.",
                code="no_matching_tool_call",
                param="messages",
            )
