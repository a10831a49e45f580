"""The operator's search of one session: where words are stored, and whether a prompt held them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, Field

from service.api.json_response import Json
from service.api.routing import ApiRequest, Page, make_router, page_of
from service.api.shapes import Seq, examples
from service.conversation.errors import LongtalkError
from service.conversation.messages import NewMessage
from service.conversation.prompt_parts import PartName
from service.conversation.sessions import Session
from service.conversation.shapes import ClosedShape
from service.inspection.search import Place, holds, looked_up, other_places, search_messages
from service.inspection.turns import Inspector
from service.search.literal import LiteralQuery
from service.services import Services
from service.storage.paging import Paging
from service.turns.requests import TurnRequest

router = make_router("Admin: turns", "/admin/sessions/{session_id}")


class LiteralSearchIn(ClosedShape):
    model_config = examples({"query": "48213"})

    query: str = Field(max_length=256, pattern=r"\S")
    after: Seq = Field(0, description="Matches are listed past this seq.")
    limit: int = Field(20, ge=1, le=100)
    turn: Seq | None = Field(None, description="The turn whose prompt is searched too. By default, the next.")
    content: str = Field("", description="The new message that the next turn's prompt assumes.")


class LiteralMatchOut(BaseModel):
    id: str
    seq: int
    role: str
    before: str
    found: str
    after: str


class LiteralSearchOut(Page[LiteralMatchOut]):
    total: int = Field(description="All the messages that match, whatever the page.")
    elsewhere: list[Place] = Field(description="Where else the session holds the words.")
    in_prompt: list[PartName | Literal["history_tool"]] | None = Field(
        description="The parts that held them. Null if there is no prompt."
    )
    exact: bool = Field(description="False if the prompt, as it can be rebuilt, may lack something that was sent.")


async def _prompt(
    services: Services, session: Session, body: LiteralSearchIn
) -> tuple[Mapping[str, Sequence[Any]] | None, bool]:
    """The prompt by part, and whether it is exact."""
    if body.turn:
        inspector = Inspector(services, session)
        past = await inspector.prompt(turn := await inspector.turn(body.turn))
        parts: dict[str, Sequence[Any]] = dict(past.parts.items())
        parts["history_tool"] = await looked_up(services, session, turn.record["context"])
        return parts, not set(past.caveats) - {"model_unavailable"}
    new = [NewMessage({"role": "user", "content": body.content})] if body.content else []
    try:
        prompt = (await services.composer.compose(session, TurnRequest(new))).prompt
    except LongtalkError:  # An erase must be checkable while the provider is down.
        return None, False
    bounds = zip(prompt.part_ends.items(), (0, *prompt.part_ends.values()), strict=False)
    return {part: prompt.messages[start:end] for (part, end), start in bounds}, True


@router.post("/search", response_model=LiteralSearchOut)
async def search_session(request: ApiRequest, session_id: str, body: LiteralSearchIn) -> Json:
    """Find any part of a word or number, in tool calls too, whatever its case, spaces and punctuation.

    It reads every stored message, and no index, so it can confirm an erase. Several words must all be in one message.
    """
    services, query = request.services, LiteralQuery(body.query)
    session = await services.sessions.get(None, session_id)
    found = await search_messages(services, session, query, body.after, body.limit + 1)
    parts, exact = await _prompt(services, session, body)
    return page_of(
        found.page,
        Paging(body.limit),
        total=found.total,
        elsewhere=await other_places(services, session, query),
        in_prompt=None if parts is None else [part for part in parts if await holds(parts[part], query)],
        exact=exact,
    )
