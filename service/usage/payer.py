"""The key that pays for the work in hand, which follows that work from a request to its jobs and their model calls.

It is ambient, like a trace's context, so that no route or job can cause a model call and forget to pass the key on.
"""

from contextvars import ContextVar
from dataclasses import dataclass

NO_KEY = ""
"""Pays for work that no request caused, such as indexing again after the operator changes the embedder."""


@dataclass(slots=True)
class Payer:
    """A key, and what has become of the calls that one request or one run of a job made at its expense."""

    key_id: str = NO_KEY
    has_unsaved_calls: bool = False
    """Whether a provider has billed for something that a retry would pay for again."""
    made_progress: bool = False


_current: ContextVar[Payer] = ContextVar("payer")


def charge_to(key_id: str) -> Payer:
    """Make this key the payer for the rest of the current task."""
    payer = Payer(key_id)
    _current.set(payer)
    return payer


def current_payer() -> Payer:
    return _current.get(None) or Payer()


def mark_progress() -> None:
    """Say that the results of all calls so far are stored. A job that makes progress does not give up."""
    payer = current_payer()
    payer.has_unsaved_calls, payer.made_progress = False, True
