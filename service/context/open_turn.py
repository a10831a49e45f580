"""The open turn: the user's message, and the tool loop that has followed it."""

from service.context.clipping import MIN_CLIP_TOKENS, clip_largest, tokens_of
from service.context.pairing import pair
from service.context.values import PromptInputs
from service.context.window import EXCHANGE_ROLES, last_index_of
from service.conversation.frozen import frozen
from service.conversation.messages import REPLY_ROLES, RESULT_ROLES, StoredMessage, makes_calls
from service.tokens.counter import TokenCounter


@frozen
class OpenTurn:
    """The log, split at the turn that the model is about to answer."""

    before: list[StoredMessage]
    """All that is not the open turn: history."""
    asked: list[StoredMessage]
    steps: list[StoredMessage]
    """The loop's earlier calls and results, not yet paired."""
    newest: list[StoredMessage]
    """Its last call, with the results."""
    orphans: list[int]
    first_seq: int
    new_seq: int
    """Where this call's messages begin."""
    last_seq: int
    newest_position: int
    """The tokens of the whole log before the newest step."""


def open_turn(inputs: PromptInputs, counter: TokenCounter) -> OpenTurn:
    log = [*inputs.recent, *inputs.new]
    last_seq = log[-1].seq if log else 0
    start = len(log)
    if inputs.new or (log and log[-1].role != "assistant"):
        start = last_index_of(log, len(log) - 1, EXCHANGE_ROLES)
    if not inputs.keep_unsummarised:
        while start > len(inputs.recent) and log[start - 1].role not in REPLY_ROLES:
            start -= 1
    end = start
    while end < len(log) and log[end].role not in REPLY_ROLES:
        end += 1
    last = max(last_index_of(log, len(log) - 1, {"assistant"}), end) if end < len(log) else end
    newest, orphans = pair(log[last:], counter)
    position = inputs.history_tokens + tokens_of(inputs.new) - tokens_of(log[last:])
    new_seq = inputs.new[0].seq if inputs.new else last_seq + 1
    first_seq = log[start].seq if start < len(log) else last_seq + 1
    return OpenTurn(log[:start], log[start:end], log[end:last], newest, orphans, first_seq, new_seq, last_seq, position)


def fit_required(turn: OpenTurn, room: int, counter: TokenCounter) -> list[StoredMessage] | None:
    """The user's message and the newest step within `room`, if they can be.

    A refusal would strand an agent mid-loop. So results are clipped, then the call, then even the stored question.
    """
    messages = turn.asked + turn.newest
    if tokens_of(messages) <= room:
        return messages
    if not turn.newest:
        return None
    results = {each.seq for each in turn.newest if each.role in RESULT_ROLES}
    step = results | {each.seq for each in turn.newest if each.seq < turn.new_seq or makes_calls(each.body)}
    stored = step | {each.seq for each in turn.asked if each.seq < turn.new_seq}
    for movable, least in ((results, MIN_CLIP_TOKENS), (step, MIN_CLIP_TOKENS), (step, 0), (stored, 0)):
        if fitted := clip_largest(messages, movable, room, least, counter):
            return fitted
    return None
