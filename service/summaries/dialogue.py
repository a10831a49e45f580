"""Messages as the summary model reads them: batches that fit one call, as plain dated lines without images or files."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from datetime import date

from service.context.clipping import clip
from service.conversation.frozen import frozen
from service.conversation.messages import RESULT_ROLES, StoredMessage, calls_of, text_of
from service.search.splitting import size_of, split
from service.tokens.counter import TokenCounter

LONGEST_RESULT = 400
"""Tokens. What a tool returned beyond this is seldom worth paying for again; the assistant's reading of it follows."""
LONGEST_ARGUMENTS = 1200
"""Characters of a call's arguments: about as much."""


@frozen
class Line:
    """A message's text, or a part of a long one."""

    seq: int
    day: date
    speaker: str
    text: str


async def batches_within(room: int, pages: AsyncIterator[list[StoredMessage]]) -> AsyncIterator[list[StoredMessage]]:
    """Runs of messages of about `room` tokens. Each ends before an exchange or, within a long one, before a step."""
    batch: list[StoredMessage] = []
    filled = exchange_at = filled_at_exchange = step_at = 0
    async for page in pages:
        for message in page:
            if message.role == "user":
                exchange_at, filled_at_exchange = len(batch), filled
            if message.role not in RESULT_ROLES:
                step_at = len(batch)
            batch.append(message)
            filled += _tokens_read(message)
            if filled > room and (end := exchange_at if filled_at_exchange > room // 2 else step_at):
                yield batch[:end]
                batch = batch[end:]
                filled, step_at = sum(map(_tokens_read, batch)), step_at - end
                exchange_at = filled_at_exchange = 0
    if batch:
        yield batch


def to_lines(messages: Sequence[StoredMessage], counter: TokenCounter) -> list[Line]:
    return [Line(each.seq, each.created_at.date(), _speaker(each), _words(each, counter)) for each in messages]


def render(lines: Sequence[Line]) -> str:
    rendered, day = [], None
    for line in lines:
        if line.day != day:
            day = line.day
            rendered.append(f"[{day}]")
        rendered.append(f"{line.speaker}: {line.text}")
    return "\n".join(rendered)


def divide(lines: Sequence[Line], parts: int) -> list[list[Line]]:
    """About that many runs of the same size. A single line is cut at its paragraphs or sentences."""
    most = max(sum(size_of(line.text) + len(line.speaker) for line in lines) // parts, 1)
    if len(lines) == 1:
        return [[replace(lines[0], text=lines[0].text[start:end])] for start, end in split(lines[0].text, most)]
    runs: list[list[Line]] = []
    filled = most
    for line in lines:
        size = size_of(line.text) + len(line.speaker)
        if filled >= most or size >= most or (len(runs) == 1 and line is lines[-1]):
            runs.append([])
            filled = 0
        runs[-1].append(line)
        filled += size
    return runs


def _tokens_read(message: StoredMessage) -> int:
    return min(message.tokens, LONGEST_RESULT) if message.role in RESULT_ROLES else message.tokens


def _speaker(message: StoredMessage) -> str:
    return f"{message.role} {message.body['name']}" if message.body.get("name") else message.role


def _words(message: StoredMessage, counter: TokenCounter) -> str:
    body = (clip(message, LONGEST_RESULT, counter) if message.role in RESULT_ROLES else message).body
    words = [text_of(body), body.get("refusal")]
    if isinstance(body.get("content"), list):
        words += [f"[{part['type']}]" for part in body["content"] if part["type"] != "text"]
    words += [f"[calls {call.name} with {_shortened(call.arguments)}]" for call in calls_of(body)]
    return " ".join(word for word in words if isinstance(word, str) and word)


def _shortened(arguments: str) -> str:
    return arguments if len(arguments) <= LONGEST_ARGUMENTS else f"{arguments[:LONGEST_ARGUMENTS]} […]"
