"""A model's window, as overflows correct it.

The request that overflowed always sees a window small enough to shrink its prompt. Other requests are told less: a
limit that the provider stated, or a cut of at most half. All of it is forgotten after a while, so that neither one odd
request nor a provider's old setting holds a model down.
"""

import time
from contextvars import ContextVar
from typing import NamedTuple

from service.providers.refusals import Overflow

_STATED_SECONDS = 6 * 3600  # A limit that the provider stated changes only when its operator changes it.
_INFERRED_SECONDS = 600  # A guess may come from one odd request.
_RETRY_SECONDS = 60  # Long enough for a request to rebuild its prompt.
_MARGIN = 0.97  # The rebuilt prompt's tokens may be a little costlier than the refused one's.
_BLIND_CUT = 0.75  # The share kept when the provider gives no figures. Three cuts reach below half.


class _Bound(NamedTuple):
    size: int
    until: float


_own_bound: ContextVar["tuple[Window, _Bound] | None"] = ContextVar("own_bound", default=None)
"""Set in the task that overflowed, which is the task that rebuilds its prompt."""


class Window:
    def __init__(self, declared: int) -> None:
        self._declared = declared
        self._stated = self._inferred = _Bound(declared, 0)
        self._has_learnt = False

    @property
    def size(self) -> int:
        return self._within(self._stated, self._inferred, self._own()) if self._has_learnt else self._declared

    def learn(self, overflow: Overflow, counted: int, asked_cap: int, sent_cap: int, *, typical: bool) -> None:
        """`typical` is false for a prompt whose count may be far off, which says nothing about other prompts."""
        now, is_retry = time.monotonic(), self._own() is not None
        self._has_learnt = True
        if overflow.limit and overflow.limit < self._within(self._stated):
            self._stated = _Bound(overflow.limit, now + _STATED_SECONDS)
        size = self.size
        if overflow.prompt and overflow.prompt > counted:
            limit = self._within(self._stated)
            size = min(size, int((limit - asked_cap) * _MARGIN * counted / overflow.prompt) + asked_cap)
        if size >= counted + max(sent_cap, 1):  # The figures do not explain the refusal.
            size = int(counted * _BLIND_CUT) + asked_cap
        size = max(size, 1)
        _own_bound.set((self, _Bound(size, now + _RETRY_SECONDS)))
        shared = self._within(self._stated, self._inferred)
        if typical and not is_retry and size < shared:
            floor = (self._within(self._stated) if overflow.limit else shared) // 2
            self._inferred = _Bound(min(shared, max(size, floor)), now + _INFERRED_SECONDS)

    def forget_own_bound(self) -> None:
        """This task's call went through, so its next one starts from what all know."""
        if self._has_learnt and self._own():
            _own_bound.set(None)

    def _own(self) -> _Bound | None:
        own = _own_bound.get()
        return own[1] if own and own[0] is self and own[1].until > time.monotonic() else None

    def _within(self, *bounds: _Bound | None) -> int:
        now = time.monotonic()
        return min([self._declared, *(bound.size for bound in bounds if bound and bound.until > now)])
