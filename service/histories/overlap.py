"""For a client that names its session and still sends the history: finds the part that the session already holds."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from service.concurrency.offload import offload_if_large
from service.conversation.errors import InvalidRequest
from service.conversation.sessions import Session
from service.histories.digests import canonical_form
from service.histories.recognition import READING_COST
from service.storage.log import MessageLog
from service.turns.requests import TurnRequest

COMPARED_MESSAGES = 8
"""How much of the log's end is compared. The id names the session, so this only has to find the place."""


async def without_held(log: MessageLog, session: Session, request: TurnRequest) -> TurnRequest:
    """The request with only its new messages. One that has no reply among them has no history, and costs no read."""
    messages = request.messages
    if not session.last_seq or all(message.body["role"] != "assistant" for message in messages):
        return request
    newest = (await log.read(session, limit=COMPARED_MESSAGES, newest_first=True))[::-1]
    oldest = await log.read(session, limit=COMPARED_MESSAGES)
    sent = await offload_if_large(
        len(messages) * READING_COST, lambda: [canonical_form(each.body) for each in messages]
    )
    held = [canonical_form(each.body) for each in newest]
    is_reply = [each.body["role"] == "assistant" for each in messages]
    # A question and its reply are enough. More would fail a client that still has a message that was erased.
    newest_reply = next((at for at in reversed(range(len(newest))) if newest[at].role == "assistant"), len(newest))
    end = held[max(newest_reply - 1, 0) :]
    for stop in range(len(sent) - 1, 0, -1):
        if sent[max(stop - len(end), 0) : stop] == end[-stop:] and any(is_reply[max(stop - len(end), 0) : stop]):
            return replace(request, messages=messages[stop:])
    stored = _exchanges([canonical_form(each.body) for each in oldest]) | _exchanges(held)
    if any(is_reply[at] and (sent[at - 1], sent[at]) in stored for at in range(1, len(sent))):
        raise InvalidRequest(
            "`messages` repeats this session's history, but does not go on from its end. Send only the new messages; "
            "to edit or regenerate, fork the session or leave out X-Session-Id.",
            code="history_mismatch",
            param="messages",
        )
    return request


def _exchanges(forms: Sequence[bytes]) -> set[tuple[bytes, bytes]]:
    return set(pairwise(forms))
