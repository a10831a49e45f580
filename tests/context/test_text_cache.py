"""The cache of what is worked out from message text."""

from service.context import text_cache
from service.context.text_cache import TextCache


def test_a_full_cache_drops_what_is_not_asked_for():
    cache = TextCache(1, lambda _: 100_000)
    cache.get("used", lambda: "first")
    for number in range(30):
        cache.get(number, lambda: "first")
        assert cache.get("used", lambda: "again") == "first"
    assert cache.get(0, lambda: "again") == "again"


def test_an_unused_entry_is_dropped_within_a_quarter_of_an_hour(monkeypatch):
    cache, now = TextCache(1, len), 1000
    monkeypatch.setattr(text_cache, "monotonic", lambda: now)
    cache.get("erased", lambda: "first")
    cache.get("used", lambda: "first")
    for now in (1310, 1620):  # noqa: B007
        assert cache.get("used", lambda: "again") == "first"
    assert cache.get("erased", lambda: "again") == "again"
