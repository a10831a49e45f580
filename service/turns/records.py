"""What is kept of each turn, so that an operator can see what was sent and why. It holds no message text."""

import zlib
from collections.abc import Sequence

from service.conversation.messages import StoredMessage
from service.conversation.sessions import Session
from service.storage.schema import turns
from service.storage.writes import Write, insert_row
from service.turns.composer import Draft
from service.turns.requests import Answer, TurnRequest

_KEPT = ("model", "finish_reason", "usage", "cache", "early_stop", "fallback", "context")


def system_mark(system: str | None) -> int:
    """A checksum that tells whether a turn was sent with the system prompt that its session has now."""
    return zlib.crc32((system or "").encode())


def insert_turn(
    session: Session, request: TurnRequest, draft: Draft, stored: Sequence[StoredMessage], answer: Answer
) -> Write:
    record = {name: value for name, value in answer.items() if name in _KEPT}
    if request.stream_id:
        record["stream_id"] = request.stream_id
    return insert_row(
        turns,
        tenant=session.tenant,
        session_id=session.id,
        seq=stored[-1].seq,
        first_seq=stored[len(request.earlier)].seq,
        created_at=stored[-1].created_at,
        record=record | {"system_mark": system_mark(draft.system), "epoch": session.epoch},
    )
