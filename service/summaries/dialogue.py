"""Messages as the summariser reads them: plain dated lines, without images or files."""

from collections.abc import AsyncIterator, Iterator, Sequence

from service.conversation.messages import RESULT_ROLES, StoredMessage, text_of
from service.tokens.counter import TokenCounter

LONGEST_TOOL_TEXT = 4000
"""Tokens. What a tool returned beyond this is seldom worth a model call; the assistant's reading of it follows."""


async def blocks(batches: AsyncIterator[list[StoredMessage]]) -> AsyncIterator[list[StoredMessage]]:
    block: list[StoredMessage] = []
    async for batch in batches:
        for message in batch:
            if block and message.role == "user":
                yield block
                block = []
            block.append(message)
    if block:
        yield block


def transcribe(messages: Sequence[StoredMessage], counter: TokenCounter) -> str:
    lines, day = [], None
    for message in messages:
        if message.created_at.date() != day:
            day = message.created_at.date()
            lines.append(f"[{day}]")
        lines.append(_line(message, counter))
    return "\n".join(lines)


def pieces(text: str, room: int, counter: TokenCounter) -> Iterator[str]:
    while text:
        piece = counter.clip(text, room) or text[0]
        yield piece
        text = text[len(piece) :]


def _line(message: StoredMessage, counter: TokenCounter) -> str:
    body = message.body
    words = [text_of(body), body.get("refusal")]
    if message.role in RESULT_ROLES:
        words = [_shortened(text_of(body), counter)]
    if isinstance(body.get("content"), list):
        words += [f"[{part['type']}]" for part in body["content"] if part["type"] != "text"]
    for call in filter(
        None, [*(call.get("function") for call in body.get("tool_calls") or ()), body.get("function_call")]
    ):
        words.append(f"[calls {call.get('name')} with {_shortened(call.get('arguments') or '', counter)}]")
    speaker = f"{message.role} {body['name']}" if body.get("name") else message.role
    return f"{speaker}: {' '.join(word for word in words if isinstance(word, str) and word)}"


def _shortened(text: str, counter: TokenCounter) -> str:
    start = counter.clip(text, LONGEST_TOOL_TEXT)
    return text if start == text else f"{start} […]"
