"""`longtalk eval cache`."""

from pathlib import Path


def cache(file: Path) -> None:
    """Replay labelled questions through the response cache, and draw hits against wrong hits."""
    raise NotImplementedError
