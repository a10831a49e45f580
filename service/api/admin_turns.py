"""The operator's view of past turns: their reports, their growth, and the prompts that they sent."""

from datetime import datetime
from typing import Annotated, Any

from fastapi import Path, Query
from pydantic import BaseModel, Field

from service.api.admin_sessions import ChapterOut, summary_fields
from service.api.json_response import Json
from service.api.routing import ApiRequest, OldestFirst, Page, make_router, numeric_cursor, page_of
from service.api.shapes import public
from service.context.reasons import upgraded
from service.conversation.prompt_parts import PartName
from service.conversation.sessions import MAX_SEQ
from service.inspection.turns import Caveat, Inspector
from service.storage.database import AnyRow

router = make_router("Admin: turns", "/admin/sessions/{session_id}")

ReplySeq = Annotated[int, Path(ge=1, le=MAX_SEQ, description="The seq of the turn's reply.", examples=[2])]

_RECORDED = ("model", "finish_reason", "usage", "cache", "early_stop", "fallback", "context")


class PastTurnOut(BaseModel):
    id: str
    seq: int = Field(description="Of its reply.")
    first_seq: int = Field(description="Of the first message that it answered.")
    created_at: datetime
    model: str
    finish_reason: str
    usage: dict[str, Any]
    cache: dict[str, Any]
    early_stop: dict[str, Any] | None
    fallback: dict[str, Any] | None
    context: dict[str, Any] = Field(description="The report, as in the turn's answer.")


class UsedSummaryOut(BaseModel):
    version: int
    text: str | None = Field(description="Null if the turn used none, or if that one has been erased.")
    chapters: list[ChapterOut]


class PointOut(BaseModel):
    seq: int
    created_at: datetime
    prompt_tokens: int
    full_history_tokens: int


class GrowthOut(BaseModel):
    turns: int = Field(description="All of the session's turns, whatever the sample.")
    points: list[PointOut]


class PastPromptOut(BaseModel):
    messages: list[dict[str, Any]] = Field(description="As the provider got them.")
    parts: dict[PartName, list[dict[str, Any]]] = Field(
        description="The same by part, before the provider's formatter."
    )
    exact: bool = Field(description="False if there is any caveat.")
    caveats: list[Caveat] = Field(description="Why it may differ from what was sent.")


async def _inspector(request: ApiRequest, session_id: str) -> Inspector:
    return Inspector(request.services, await request.services.sessions.get(None, session_id))


def _view(turn: AnyRow) -> dict[str, Any]:
    place = {"id": str(turn.seq), "seq": turn.seq, "first_seq": turn.first_seq, "created_at": turn.created_at}
    return place | {name: turn.record.get(name) for name in _RECORDED} | {"context": upgraded(turn.record["context"])}


def _point(turn: AnyRow) -> dict[str, Any]:
    sizes = {name: turn.record["context"][name] for name in ("prompt_tokens", "full_history_tokens")}
    return {"seq": turn.seq, "created_at": turn.created_at, **sizes}


@router.get("/turns", response_model=Page[PastTurnOut])
async def list_past_turns(request: ApiRequest, session_id: str, paging: OldestFirst) -> Json:
    """`after` is any seq. A fork lists the turns that it shares with its parent too."""
    session = await request.services.sessions.get(None, session_id)
    cursor, newest_first = numeric_cursor(paging), paging.order == "desc"
    bound = {} if cursor is None else {"through": cursor - 1} if newest_first else {"after": cursor}
    rows = await request.services.log.read_turns(session, limit=paging.limit + 1, newest_first=newest_first, **bound)
    return page_of([_view(row) for row in rows], paging)


@router.get("/turns/{seq}", response_model=PastTurnOut)
async def read_past_turn(request: ApiRequest, session_id: str, seq: ReplySeq) -> Json:
    return Json(_view(await (await _inspector(request, session_id)).turn(seq)))


@router.get("/turns/{seq}/prompt", response_model=PastPromptOut)
async def rebuild_past_prompt(request: ApiRequest, session_id: str, seq: ReplySeq) -> Json:
    """The messages that the turn sent, rebuilt from its report. Tools and sampling parameters are not stored."""
    inspector = await _inspector(request, session_id)
    prompt = await inspector.prompt(await inspector.turn(seq))
    return Json(
        {
            "messages": [public(message) for message in prompt.messages],
            "parts": {part: [public(message) for message in messages] for part, messages in prompt.parts.items()},
            "exact": not prompt.caveats,
            "caveats": prompt.caveats,
        }
    )


@router.get("/turns/{seq}/summary", response_model=UsedSummaryOut)
async def read_used_summary(request: ApiRequest, session_id: str, seq: ReplySeq) -> Json:
    """The summary that the turn used, which in a fork may be one of its parent's."""
    inspector = await _inspector(request, session_id)
    fields = summary_fields(await inspector.summary(await inspector.turn(seq)))
    return Json({name: fields[name] for name in UsedSummaryOut.model_fields})


@router.get("/growth", response_model=GrowthOut)
async def read_growth(request: ApiRequest, session_id: str, points: Annotated[int, Query(ge=2, le=1000)] = 200) -> Json:
    """Each prompt's size against the full history, for at most `points` turns spread evenly over the session."""
    sample, total = await (await _inspector(request, session_id)).sample(points)
    return Json({"turns": total, "points": [_point(turn) for turn in sample]})
