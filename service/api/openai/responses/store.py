"""Stored responses. A response is a turn; its row adds only what the log and the turn's record lack."""

import re
from typing import Any, cast

from sqlalchemy import bindparam, delete, select

from service.api.openai.responses.requests import ALWAYS_RECORDED
from service.api.openai.responses.tables import responses
from service.conversation.errors import NotFound
from service.conversation.frozen import frozen
from service.conversation.sessions import Session
from service.services import Services
from service.storage.schema import sessions
from service.storage.sessions import LIVE
from service.storage.writes import Write, insert_row
from service.turns.requests import Answer

_ID = re.compile(r"resp_([0-9a-f]{32})([0-9a-f]{8})([0-9]{1,9})")
_THIS = [responses.c[name] == bindparam(name) for name in ("tenant", "session_id", "seq", "nonce")]
_HEAD = (
    select(responses.c.session_id, responses.c.seq, responses.c.first_seq, responses.c.system)
    .join_from(responses, sessions, sessions.c.id == responses.c.session_id)
    .where(*_THIS, LIVE)
)
_RECORD = select(responses.c.record).where(
    responses.c.session_id == bindparam("session_id"), responses.c.seq == bindparam("seq")
)


@frozen
class StoredResponse:
    session_id: str
    seq: int
    first_seq: int
    """Of the messages that it added to the log."""
    system: str | None


def response_id(session_id: str, seq: int, nonce: str) -> str:
    """A stream tells its id before it commits. If it fails, the nonce keeps that id from naming the next turn."""
    return f"resp_{session_id.removeprefix('sess_')}{nonce}{seq}"


def insert_response(tenant: str, stored: StoredResponse, nonce: str, record: dict[str, Any]) -> Write:
    place = {"session_id": stored.session_id, "seq": stored.seq, "first_seq": stored.first_seq}
    return insert_row(responses, tenant=tenant, **place, nonce=nonce, system=stored.system, record=record)


def no_response(param: str | None = None) -> NotFound:
    return NotFound(
        "There is no response with that id. It may have been deleted, have expired, or not have been stored.",
        code="previous_response_not_found" if param else "response_not_found",
        param=param,
    )


class ResponseStore:
    def __init__(self, services: Services) -> None:
        self._database = services.database
        self._log = services.log
        self._eraser = services.eraser

    async def get(self, tenant: str, response_id: str, param: str | None = None) -> StoredResponse:
        if named := _ID.fullmatch(response_id):
            this = {"session_id": f"sess_{named[1]}", "nonce": named[2], "seq": int(named[3])}
            if rows := await self._database.execute(_HEAD, tenant=tenant, **this):
                return StoredResponse(*rows[0])
        raise no_response(param)

    async def read(self, session: Session, stored: StoredResponse) -> tuple[Answer, dict[str, Any]]:
        """The turn's answer, and the record that was kept with it."""
        rows = await self._database.execute(_RECORD, session_id=session.id, seq=stored.seq)
        turns = await self._log.read_turns(session, after=stored.seq - 1, through=stored.seq, limit=1)
        replies = await self._log.at(session, [stored.seq])
        if not (rows and turns and replies):
            raise no_response()
        record = dict.fromkeys(ALWAYS_RECORDED) | rows[0].record
        own = {"session_id": session.id, "message": replies[0].view(), "logprobs": record.pop("logprobs")}
        return cast(Answer, turns[0].record | own), record

    async def erase(self, session: Session, stored: StoredResponse) -> None:
        """With the messages that it added, unless they are the items of a conversation."""
        if session.surface != "responses":
            this = (responses.c.session_id == session.id, responses.c.seq == stored.seq)
            await self._database.execute(delete(responses).where(*this))
            return
        batches = self._log.batches(session, after=stored.first_seq - 1, through=stored.seq)
        await self._eraser.erase_messages(session, [message async for batch in batches for message in batch])
        if not await self._log.read(session, after=session.fork_seq, limit=1):
            await self._eraser.erase_session(session)
