"""A file in each foreign format that `longtalk import` reads, with the fields that the apps write."""

import csv
import io
from collections.abc import Callable
from typing import Any

import orjson

from benchmarks.speed.text import Message

Chat = list[Message]

_CHAT_MESSAGES = 20
_UNIX_TIME, _ISO_TIME = 1_700_000_000, "2023-11-14T22:13:20Z"


def _parent(place: int) -> str | None:
    return f"m{place - 1}" if place else None


def _chats(messages: Chat) -> list[Chat]:
    return [messages[start : start + _CHAT_MESSAGES] for start in range(0, len(messages), _CHAT_MESSAGES)]


def _each_chat(convert: Callable[[Chat], Any]) -> Callable[[Chat], bytes]:
    return lambda messages: orjson.dumps([convert(chat) for chat in _chats(messages)])


def _sharegpt(chat: Chat) -> Any:
    speakers = {"user": "human", "assistant": "gpt"}
    return {"conversations": [{"from": speakers[each["role"]], "value": each["content"]} for each in chat]}


def _chatgpt(chat: Chat) -> Any:
    def node(place: int, said: Message) -> Any:
        content = {"content_type": "text", "parts": [said["content"]]}
        message = {"author": {"role": said["role"]}, "content": content, "create_time": _UNIX_TIME, "recipient": "all"}
        return {"id": f"m{place}", "parent": _parent(place), "message": message}

    mapping = {f"m{place}": node(place, said) for place, said in enumerate(chat)}
    return {"title": "A chat", "create_time": _UNIX_TIME, "mapping": mapping, "current_node": _parent(len(chat))}


def _claude(chat: Chat) -> Any:
    def message(place: int, said: Message) -> Any:
        sender = "human" if said["role"] == "user" else "assistant"
        words = {"text": said["content"], "content": [{"type": "text", "text": said["content"]}]}
        return {"uuid": f"m{place}", "parent_message_uuid": _parent(place), "sender": sender, **words}

    messages = [message(place, said) | {"created_at": _ISO_TIME} for place, said in enumerate(chat)]
    return {"name": "A chat", "created_at": _ISO_TIME, "chat_messages": messages}


def _open_webui(chat: Chat) -> Any:
    messages = [
        said | {"id": f"m{place}", "parentId": _parent(place), "childrenIds": [], "timestamp": _UNIX_TIME}
        for place, said in enumerate(chat)
    ]
    history = {"messages": {each["id"]: each for each in messages}, "currentId": _parent(len(chat))}
    return {"title": "A chat", "chat": {"history": history, "messages": messages}}


def _librechat(chat: Chat) -> bytes:
    messages = [
        {"messageId": f"m{place}", "parentMessageId": _parent(place), "createdAt": _ISO_TIME}
        | {"isCreatedByUser": said["role"] == "user", "text": said["content"]}
        for place, said in enumerate(chat)
    ]
    return orjson.dumps({"conversationId": "c1", "title": "A chat", "messages": messages})


def _spreadsheet(messages: Chat) -> bytes:
    table = io.StringIO()
    rows = csv.writer(table)
    rows.writerow(("session", "role", "content", "time"))
    for number, chat in enumerate(_chats(messages)):
        rows.writerows((number, said["role"], said["content"], "2023/11/14 22:13") for said in chat)
    return table.getvalue().encode("gb18030")


FORMATS: dict[str, Callable[[Chat], bytes]] = {
    "OpenAI messages": _each_chat(lambda chat: {"messages": chat}),
    "ShareGPT": _each_chat(_sharegpt),
    "ChatGPT": _each_chat(_chatgpt),
    "Claude": _each_chat(_claude),
    "Open WebUI": _each_chat(_open_webui),
    "LibreChat": _librechat,
    "a spreadsheet": _spreadsheet,
}
"""Each holds conversations of 20 messages, but for LibreChat's, which is always one."""
