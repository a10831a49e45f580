"""The decorator for values: dataclasses that never change once they are made."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """A hashable dataclass with slots, to whose fields mypy refuses any assignment.

    `frozen=True` would refuse it at run time too, but takes several times as long to make each of a turn's hundred.
    """
    return dataclass(slots=True, unsafe_hash=True)(cls)
