"""What a run measures. The defaults are the sizes of the published figures."""

from dataclasses import dataclass, field
from typing import Any, Literal

Language = Literal["en", "zh"]

BUDGET = 4000
SYSTEM_PROMPT = "You are a helpful assistant."
STRATEGIES = ("memory", "summary", "window", "system_first", "tail")
SURFACES = {
    "chat": "Chat Completions with `X-Session-Id`",
    "conversation": "Responses with `conversation`",
    "previous": "Responses with `previous_response_id`",
    "resent": "Chat Completions, whole history resent",
}
RECALL = "recall"
"""The `memory` strategy at its worst: every turn asks about the past."""
PEERS = ("langchain", "agents")


def strategy_of(case: str) -> str:
    return case if case in STRATEGIES else "memory"


def describe(case: str) -> str:
    return "`memory`, every turn asking about the past" if case == RECALL else SURFACES.get(case, f"`{case}`")


def _option(default: Any, help: str, choices: tuple[str, ...] | None = None) -> Any:
    return field(default=default, metadata={"help": help, "choices": choices})


def _some_of(choices: tuple[str, ...], help: str) -> Any:
    return _option(choices, help, choices)


@dataclass(frozen=True)
class Plan:
    language: Language = field(default="en", metadata={"help": "the language of all text", "choices": ("en", "zh")})
    dialogue: str = _option("", "a file for `longtalk eval recall`, whose messages replace the random words")
    runs: str = _option("", "agent: a file for `longtalk eval cost`, whose runs replace those of random words")
    budget: int = _option(BUDGET, "peers, agent, streams: the prompt's tokens, for Longtalk and the peers alike")
    budgets: tuple[int, ...] = _option((BUDGET, 32_000), "overheads: the prompt's tokens")
    rounds: int = _option(5, "interleaved rounds, or repeats of a route")
    systems: tuple[str, ...] = _some_of(("memory", RECALL, "window", "bare", *PEERS), "the systems to compare")
    sessions: int = _option(32, "sessions that take turns at once")
    messages: int = _option(200, "peers, streams: messages in each session at the start of a round")
    stagger: int = _option(0, "peers: sessions then get from none to so many more, so that not all have just folded")
    turns: int = _option(32, "turns of each session in a round")
    asking: int = _option(25, "turns in a hundred that ask about an earlier message, and so recall the most")
    lengths: tuple[int, ...] = _option((800, 20_000, 200_000), "history: messages in the session")
    cases: tuple[str, ...] = _some_of((*STRATEGIES, RECALL, *SURFACES), "history: strategies and surfaces")
    scale: float = _option(1.0, "flat, footprint: multiplies the size of each history")
    chunks: int = _option(400, "streams: chunks in a long reply")
    streams: int = _option(1000, "streams: how many are open at once")
    hold: float = _option(10.0, "streams, footprint: seconds of holding streams open, and of idling")
    soak: int = _option(100_000, "footprint: turns in the soak")
    stores: tuple[str, ...] = _some_of(("sqlite", "postgres"), "footprint, routes: where Longtalk keeps its data")
    stored: tuple[int, ...] = _option((10_000, 100_000), "routes: messages in the database")
    only: str = _option("", "flat, routes: time only those whose name matches this regular expression")
    profile: str = _option("", "a folder for py-spy profiles of Longtalk's timed work, which they slow")

    def asking_in(self, case: str) -> int:
        return 100 if case == RECALL else self.asking
