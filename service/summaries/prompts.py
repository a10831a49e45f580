"""The prompt of a summary call. Its shape was tuned on small models, which retell whatever they read last."""

from collections.abc import Sequence

from service.context.frames import frame
from service.conversation.chapters import SEPARATOR
from service.conversation.frozen import frozen
from service.conversation.messages import Message
from service.conversation.settings.summaries import SUMMARY_PROMPT
from service.summaries.dialogue import Line, render

MOST_REPEATED = 0.4
"""The user's words are repeated after the dialogue if they are at most this part of it. Otherwise they are seen."""
_USER_SAID = "user_said"
_AFTER_USERS_WORDS = (
    'In at most {length}, list {previous}the facts that the user stated, one a line, each starting with "- The user". '
    "Leave out what the assistant suggested."
)
_OUTCOME = " End with one line on what was done."
"""Left out of a retry: it makes small models go on until they are cut off."""
_AFTER_OTHER_TEXT = "In at most {length}, list {previous}the facts above, then what was done, found or left open."


@frozen
class Task:
    """What one call is given beside its lines."""

    length: int
    """The most tokens of the summary."""
    previous: str = ""
    """The summary that the lines are added to."""
    correction: str = ""
    """An operator's text about other messages."""
    is_merge: bool = False
    """The lines are summaries, which the reply replaces."""


def material(task: Task, lines: Sequence[Line]) -> str:
    """The lines as the model reads them."""
    if task.is_merge:
        return frame("summaries_to_merge", SEPARATOR.join(line.text for line in lines))
    dialogue = render(lines)
    said = "\n".join(line.text for line in lines if line.speaker.partition(" ")[0] == "user")
    repeated = [frame(_USER_SAID, said)] if 0 < len(said) <= MOST_REPEATED * len(dialogue) else []
    return "\n".join([frame("new_dialogue", dialogue), *repeated])


def prompt_for(instructions: str, task: Task, text: str, *, is_retry: bool = False) -> list[Message]:
    """`text` is from `material`. An operator's own instructions get no closing words that could contradict them."""
    length = f"{task.length} tokens (about {task.length * 2 // 3} words)"
    given = {"corrected_facts": task.correction, "previous_summary": task.previous}
    if instructions != SUMMARY_PROMPT:
        closing = "Write the summary, in at most {length}."
    elif text.endswith(f"</{_USER_SAID}>"):
        closing = _AFTER_USERS_WORDS + ("" if is_retry else _OUTCOME)
    else:
        closing = _AFTER_OTHER_TEXT
    closing = closing.format(length=length, previous="the facts of the previous summary and " if task.previous else "")
    parts = [*(frame(tag, each) for tag, each in given.items() if each), text, closing]
    return [
        {"role": "system", "content": instructions.replace("{length}", length)},
        {"role": "user", "content": "\n".join(parts)},
    ]
