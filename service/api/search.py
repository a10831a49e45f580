"""Searching earlier messages."""

from typing import Any, Self

from pydantic import BaseModel, Field, model_validator

from service.api.json_response import Json
from service.api.permissions import may_read, open_to_users
from service.api.routing import ApiRequest, Page, make_router, page_of, session_id_of
from service.api.shapes import MessageOut, examples, public
from service.conversation.messages import Passage, quotable_text
from service.conversation.shapes import ClosedShape, Name
from service.storage.paging import Paging

router = make_router("Search", "/v1")


class SearchIn(ClosedShape):
    model_config = examples({"query": "order number", "user": "user-1"})

    query: str = Field(min_length=1)
    session: Name | None = Field(None, description="Search this session, with the history that it was forked from.")
    user: Name | None = Field(None, description="Search all of this user's sessions.")
    limit: int = Field(10, ge=1, le=100)

    @model_validator(mode="after")
    def _has_one_scope(self) -> Self:
        if (self.session is None) == (self.user is None):
            raise ValueError("give either `session` or `user`")
        return self


class PassageOut(BaseModel):
    text: str
    start: int = Field(description="In characters of the message's text.")
    end: int


class FoundOut(MessageOut):
    session_id: str = Field(description="The session searched or, for a user, the one that wrote the message.")
    score: float = Field(description="Its share of this search's relevance, from 0 to 1.")
    passage: PassageOut = Field(description="The part that matched best.")


def _view(found: Passage, session_id: str | None) -> dict[str, Any]:
    message = found.message
    passage = {"text": quotable_text(message.body)[found.start : found.end], "start": found.start, "end": found.end}
    place = {"session_id": session_id or message.owner, "score": round(found.score, 6), "passage": passage}
    return public(message.view()) | place


@router.post("/search", response_model=Page[FoundOut], openapi_extra=open_to_users("query", "session", "user", "limit"))
async def search(request: ApiRequest, body: SearchIn) -> Json:
    """Matching messages, best first, by the search that recall uses. For more, raise `limit`."""
    memory = request.services.memory
    if body.user is None:
        found = await memory.search_session(
            await request.own_session(session_id_of(body.session or "")), body.query, body.limit + 1
        )
    else:
        found = await memory.search_user(request.caller.tenant, body.user, body.query, body.limit + 1)
    readable = (each for each in found if may_read(request.user_grant, each.message.role))
    return page_of([_view(each, body.session) for each in readable], Paging(body.limit))
