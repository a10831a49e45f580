"""The prompt's message of recalled passages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from service.context.frames import frame
from service.conversation.messages import Message, Passage, text_of
from service.tokens.counter import TokenCounter


@dataclass(frozen=True, slots=True)
class Recalled:
    message: Message
    tokens: int
    passages: tuple[Passage, ...]


def pack(
    passages: Sequence[Passage], *, room: int, before_seq: int, skip: Collection[int], counter: TokenCounter
) -> Recalled | None:
    chosen = [
        each for each in passages if each.foreign or (each.message.seq < before_seq and each.message.seq not in skip)
    ]
    while chosen:
        message = render(chosen)
        if (tokens := counter.message(message)) <= room:
            return Recalled(message, tokens, tuple(chosen))
        chosen.pop()
    return None


def render(passages: Sequence[Passage]) -> Message:
    ordered = sorted(passages, key=lambda each: (each.message.seq, each.start))
    lines = (f"{each.message.role}: {text_of(each.message.body)[each.start : each.end]}" for each in ordered)
    return {"role": "user", "content": frame("recalled", "\n".join(lines))}
