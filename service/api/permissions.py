"""What a user token may do. Everything is an allow list: a new route, field or role is closed until it is named."""

from collections.abc import Iterator
from typing import Any, TypedDict

from service.conversation.errors import Forbidden
from service.storage.keys import Permission, UserGrant

OPENAPI_KEY = "x-user-token"

_FIELDS_BY_PERMISSION: dict[Permission, str] = {
    "system": "system",
    "background": "background",
    "model": "model",
    "tools": "tools tool_choice parallel_tool_calls",
    "settings": "context cache early_stop pinned max_tokens max_completion_tokens temperature top_p seed stop "
    "presence_penalty frequency_penalty reasoning_effort verbosity response_format logprobs top_logprobs",
}
_FIELDS = {field: permission for permission, fields in _FIELDS_BY_PERMISSION.items() for field in fields.split()}
_ROLES: dict[str, Permission] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "tool": "tools",
    "function": "tools",
}
_MESSAGE_FIELDS = frozenset({"role", "content", "name", "metadata", "tool_call_id"})
"""Those of a message that is not the assistant's. Others would reach the provider unchecked."""
_INLINE_PARTS = {
    "text": (),
    "image_url": ("url", "detail"),
    "input_audio": ("data", "format"),
    "file": ("file_data", "filename"),
}


class TokenRule(TypedDict):
    fields: list[str]
    """The body's fields that need no permission."""
    permission: Permission | None


def open_to_users(*fields: str, permission: Permission | None = None) -> dict[str, Any]:
    """A route's `openapi_extra` that lets user tokens in, with these body fields free.

    The route is then held to the token's user wherever its path has `{session_id}` or `{user}`.
    """
    return {OPENAPI_KEY: TokenRule(fields=list(fields), permission=permission)}


def check_route(user: UserGrant, rule: TokenRule | None) -> None:
    if rule is None:
        raise forbidden("A user token cannot call this route. Call it from your server, with its key.")
    if rule["permission"]:
        _require(user, rule["permission"], "This route")


def check_body(user: UserGrant, rule: TokenRule, body: Any) -> None:
    """Check a body before it is validated. What has the wrong type is left for validation to refuse."""
    if not isinstance(body, dict):
        return
    for field in body.keys() - rule["fields"]:
        _require(user, _FIELDS.get(field), f"`{field[:100]}`", field[:100])
    check_user(user, body.get("user", user.name))
    _check_content(user, body.get("content"))
    for message in _objects(body.get("messages")):
        role = str(message.get("role"))
        if role in _ROLES:
            _require(user, _ROLES[role], f"A message with the role `{role}`", "messages")
        if role != "assistant" and (others := message.keys() - _MESSAGE_FIELDS):
            _require(user, None, f"A message's `{min(others)[:100]}`", "messages")
        _check_content(user, message.get("content"))


def check_user(user: UserGrant, named: object) -> None:
    if named != user.name:
        raise forbidden("A user token acts for its own user alone.", "user")


def may_read(user: UserGrant | None, role: str) -> bool:
    """Whether the caller may read text in this role. None is a key, which may."""
    return user is None or _ROLES.get(role) != "system" or "system" in user.permissions


def forbidden(message: str, param: str | None = None) -> Forbidden:
    return Forbidden(message, code="token_not_allowed", param=param)


def _check_content(user: UserGrant, content: Any) -> None:
    """A link is fetched from the provider's network, and a file's id is looked up in the operator's account."""
    for part in _objects(content):
        kind = str(part.get("type"))
        source = given if isinstance(given := part.get(kind), dict) else {"url": given} if kind != "text" else {}
        known = kind in _INLINE_PARTS and part.keys() <= {"type", kind} and source.keys() <= set(_INLINE_PARTS[kind])
        if not (known and all(_is_inline(source[key]) for key in source.keys() & {"url", "file_data"})):
            _require(user, "links", "Content other than text and inline images, audio or files", "content")


def _is_inline(source: object) -> bool:
    return isinstance(source, str) and source.startswith("data:")


def _objects(value: Any) -> Iterator[dict[str, Any]]:
    return (each for each in (value if isinstance(value, list) else ()) if isinstance(each, dict))


def _require(user: UserGrant, permission: Permission | None, what: str, param: str | None = None) -> None:
    if permission is None:
        raise forbidden(f"{what} cannot be sent with a user token.", param)
    if permission not in user.permissions:
        raise forbidden(f"{what} needs a token with the permission `{permission}`.", param)
