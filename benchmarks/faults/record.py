"""All that a run saw, as plain data, so that the checker needs no running service."""

import re
from dataclasses import dataclass, field

TURN = re.compile(r"turn\d+")
"""Leads each question, and each tool result."""
SECRET = re.compile(r"secret\d+x")
"""In the messages that will be erased. Summaries repeat it, and replies do not."""
SLOWLY = "slowly"
"""In a question whose streamed reply pauses after its first words, so that it can be left or cancelled."""
REPLY = re.compile(r"(call\d+) answers (turn\d+) after (\w+)")
"""Leads each reply: the provider's call, and the last question and last reply in that call's prompt."""
SUMMARY = re.compile(r"read to (call\d+)")
"""Leads each chapter of a summary: the last reply in what the summariser was given."""


@dataclass(slots=True)
class Attempt:
    sent: float
    ended: float
    status: int
    """0 where no whole answer came, and 200 where an error came as a stream's last event."""
    code: str
    """`ok`, the error's code, or `lost` where no whole answer came."""
    seq: int = 0
    reply: str = ""
    """The acknowledged reply."""
    streamed: str | None = None
    """The deltas of all its connections, joined."""
    resumed: bool = False
    cancelled: bool = False


@dataclass(slots=True)
class Turn:
    session: str
    text: str
    stream: bool
    keyed: bool
    expected_seq: int | None
    detach: bool = False
    extra: dict = field(default_factory=dict)
    """More fields of the request."""
    answers_call: str | None = None
    """Set if `text` is a tool's result."""
    attempts: list[Attempt] = field(default_factory=list)


@dataclass(slots=True)
class Erasure:
    """A message, or with no `seq` a whole session."""

    session: str
    seq: int | None
    text: str
    acknowledged: float | None = None


@dataclass(slots=True)
class Fault:
    kind: str
    began: float = 0
    """From here until `ended` the fault was fully in force."""
    ended: float = 0
    recovered: float = 0
    """When every replica had acknowledged a new turn."""


@dataclass(slots=True)
class Record:
    budget: int
    turns: list[Turn] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    forks: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Each fork's parent, and the last seq that they share."""
    erasures: list[Erasure] = field(default_factory=list)
    secrets_sent: list[tuple[str, str]] = field(default_factory=list)
    """Each (question, secret) that a prompt held."""
    secrets_stored: list[str] = field(default_factory=list)
    """Those in a dump of the database at the end."""
    malformed: list[str] = field(default_factory=list)
    """Why a real provider would have refused a prompt."""
    prompt_sizes: dict[int, int] = field(default_factory=dict)
    """How many prompts of each size the provider counted."""
    summaries_seen: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    """For each session, each (version, through_seq, text) that was read during the run, in order."""
    messages: dict[str, list[tuple[int, str, str]]] = field(default_factory=dict)
    """Each session's (seq, role, content) at the end."""
    summaries: dict[str, list[tuple[int, int, str]]] = field(default_factory=dict)
    stuck: list[str] = field(default_factory=list)
    """Sessions that took no last turn, or whose background work never ended or gave up."""
    internal_errors: int = 0
    """Of requests other than turns."""
    tracebacks: int = 0
    deadlocks: int = 0
