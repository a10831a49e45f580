"""The history tool as the model sees it, and the arguments that it takes."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints

from service.conversation.errors import InvalidRequest

TOOL_NAME = "longtalk_history"

_DEFINITION = {
    "type": "function",
    "function": {
        "name": TOOL_NAME,
        "description": (
            "Search or reread this conversation's full history. Your prompt may hold only part of it: "
            "[clipped: ...], <folded_steps> and <summary> stand where text was left out, and numbers in them are "
            "message numbers. Give `query` to search everything, `message` to read one message, or both to search "
            "inside that message."
        ),
        "parameters": {
            "type": "object",
            "properties": {
                "query": {"type": "string", "description": "Words or identifiers to look for."},
                "message": {"type": "integer", "description": "The number of a message."},
                "start": {"type": "integer", "description": "The character of that message to read from."},
            },
        },
    },
}
_MAX_QUERY_CHARS = 2000


class Arguments(BaseModel):
    """The arguments of one call. Models often send null, or a number as a string, and both are taken."""

    query: Annotated[str, StringConstraints(strip_whitespace=True, max_length=_MAX_QUERY_CHARS)] | None = None
    message: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    start: Annotated[int, Field(ge=0)] | None = None


def with_history_tool(params: Mapping[str, Any]) -> dict[str, Any]:
    """The caller's parameters, with the tool after the caller's own."""
    tools = params.get("tools") or []
    if params.get("functions") or not isinstance(tools, list):
        raise InvalidRequest("`context.history_tool` needs tools as a list in `tools`, not `functions`.", param="tools")
    if any(name_of_tool(tool) == TOOL_NAME for tool in tools):
        raise InvalidRequest(f"`{TOOL_NAME}` is the name of Longtalk's history tool. Rename yours.", param="tools")
    return {**params, "tools": [*tools, _DEFINITION]}


def without_history_tool(params: Mapping[str, Any]) -> dict[str, Any]:
    """For the call after the last lookup. Providers want some tool declared beside earlier calls, so one stays."""
    others = [tool for tool in params["tools"] if name_of_tool(tool) != TOOL_NAME]
    return {**params, "tools": others} if others else {**params, "tool_choice": "none"}


def name_of_tool(tool: Any) -> Any:
    """The name in a tool's definition or in a streamed fragment of a call, if it has one."""
    described = (tool.get("function") or tool.get("custom")) if isinstance(tool, dict) else None
    return described.get("name") if isinstance(described, dict) else None
