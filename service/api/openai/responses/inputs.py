"""What a Responses request continues: a conversation, a response, or the history in its own input."""

import re
from dataclasses import replace
from typing import Any, cast

from service.api.openai.common import checked, count_instructions, role_of
from service.api.openai.responses.conversations import own_conversation
from service.api.openai.responses.item_log import dereferenced, find_items, one_message_each, unheld, user_of_items
from service.api.openai.responses.items_in import ITEMS, MODEL_ITEMS, TOOL_ITEMS, Item, ToolsItem, kind_of, to_messages
from service.api.openai.responses.items_out import locate_item
from service.api.openai.responses.requests import ResponseIn
from service.api.openai.responses.store import ResponseStore
from service.api.openai.responses.tools import Toolbox
from service.api.routing import ApiRequest, session_id_of
from service.conversation.errors import InvalidRequest
from service.conversation.frozen import frozen
from service.conversation.messages import NewMessage, text_of
from service.conversation.sessions import Session
from service.histories.branches import Place
from service.histories.recognition import Resent
from service.turns.requests import TurnRequest

_COMPACTION = re.compile(r"cmp_([0-9a-f]{32})_([0-9]{1,9})")


@frozen
class Continuation:
    """A request's turn, and the history that it follows."""

    turn: TurnRequest
    """Without its messages, where the history is resent."""
    history: str | Place | Resent
    """A session's id stands for a conversation."""
    toolbox: Toolbox
    system: str | None = None
    """The instructions that opened the input, which carry over."""
    read_from: str | None = None
    """The session whose items the input repeats, going by the id of its newest stored item."""

    async def stored_history(self, request: ApiRequest) -> Place | Resent:
        """The history, where a conversation stands for its end as of now."""
        history = self.history
        return Place(history, (await request.own_session(history)).last_seq) if isinstance(history, str) else history


def compaction_id(session: Session) -> str:
    return f"cmp_{session.id.removeprefix('sess_')}_{session.last_seq}"


async def continuation(request: ApiRequest, body: ResponseIn) -> Continuation:
    toolbox = Toolbox()
    toolbox.add(body.tools or ())
    entries: list[Any] = [{"role": "user", "content": body.input}] if isinstance(body.input, str) else body.input or []
    kinds = list(map(kind_of, entries))
    entries, copied = await dereferenced(request, entries, kinds)
    if not TOOL_ITEMS.isdisjoint(kinds):
        await request.offload(lambda: _add_tools(toolbox, entries, kinds))
    turn = body.to_request(toolbox)
    if copied:
        turn = replace(turn, user=await user_of_items(request, copied, turn.user))

    if body.conversation_id:
        session_id = session_id_of(body.conversation_id)
        if not entries and not (await own_conversation(request, body.conversation_id)).last_seq:
            raise _no_input()
        added = await _new_items(request, session_id, None, entries)
        messages = await request.offload(lambda: one_message_each(session_id, added, copied))
        return Continuation(
            replace(turn, messages=messages, system=body.instructions, pin_instructions=True), session_id, toolbox
        )

    start = max(count_instructions(entries), 0)
    opening = await request.offload(lambda: to_messages(checked(ITEMS, entries, "input", 0, start), ()))
    system = "\n\n".join(text_of(message.body) for message in opening) or None
    history: Place | Resent
    if body.previous_response_id:
        responses = ResponseStore(request.services)
        previous = await responses.get(request.caller.tenant, body.previous_response_id, "previous_response_id")
        # Instructions that repeat the chain's own are not said twice. Others are part of the dialogue.
        items = await _new_items(request, previous.session_id, previous.seq, entries)
        new = items[start if system == previous.system else 0 :]
        turn = replace(turn, messages=await request.offload(lambda: to_messages(new, copied)))
        history, system = Place(previous.session_id, previous.seq), previous.system
    else:
        history = _resent(entries, kinds, start, copied)
        if history.base:
            compacted = await request.own_session(history.base.session_id)
            await request.services.sessions.touch(compacted)
            system = system or compacted.system
        turn = replace(turn, model=await request.services.models.name(turn.model), compacted=bool(history.base))
    turn = replace(turn, system="\n\n".join(filter(None, (body.instructions, system))))
    return Continuation(turn, history, toolbox, system, _read_from(entries) if turn.user else None)


def _add_tools(toolbox: Toolbox, entries: list[Any], kinds: list[str]) -> None:
    for at in (at for at, kind in enumerate(kinds) if kind in TOOL_ITEMS):
        toolbox.add(cast(ToolsItem, checked(ITEMS, entries, "input", at, at + 1)[0]).tools)


def _read_from(entries: list[Any]) -> str | None:
    ids = (str(entry["id"]) for entry in reversed(entries) if isinstance(entry, dict) and "id" in entry)
    return next((place[0] for name in ids if (place := locate_item(name))), None)


async def _new_items(request: ApiRequest, session_id: str, through: int | None, entries: list[Any]) -> list[Item]:
    items = await request.offload(lambda: checked(ITEMS, entries, "input", 0, None))
    if not (ids := [item.id for item in items if item.id]):
        return items
    session = await request.own_session(session_id)
    return unheld(
        items, await find_items(request.services, replace(session, last_seq=through or session.last_seq), ids)
    )


def _resent(entries: list[Any], kinds: list[str], start: int, copied: set[str]) -> Resent:
    if not entries:
        raise _no_input()
    base = None
    for at in reversed(range(start, len(entries))):
        if kinds[at] == "compaction":  # It stands for all that came before it.
            if not (named := _COMPACTION.fullmatch(str(entries[at].get("encrypted_content")))):
                raise InvalidRequest("This `compaction` item was not made by Longtalk.", param=f"input.{at}")
            base, start = Place(f"sess_{named[1]}", int(named[2])), at + 1
            break
    dialogue = entries[start:]
    reply = next((at for at in reversed(range(len(dialogue))) if _from_model(dialogue[at])), 0)
    while reply and _from_model(dialogue[reply - 1]):
        reply -= 1

    def read(at: int) -> list[NewMessage]:
        if not (messages := to_messages(checked(ITEMS, entries, "input", start + at, None), copied)) and not base:
            raise _no_input()
        return messages

    return Resent("responses", dialogue, reply, read, base)


def _from_model(entry: Any) -> bool:
    return bool(role_of(entry) == "assistant" or kind_of(entry) in MODEL_ITEMS)


def _no_input() -> InvalidRequest:
    return InvalidRequest("There is nothing to answer: give `input`.", param="input")
