"""The cache of what is worked out from message text."""

from service.context import text_cache
from service.context.text_cache import TextCache


def test_a_full_cache_drops_what_is_not_asked_for():
    cache = TextCache(lambda _: 4_000_000)
    cache.get("used", lambda: "first")
    for number in range(30):
        cache.get(number, lambda: "first")
        assert cache.get("used", lambda: "again") == "first"
    assert cache.get(0, lambda: "again") == "again"


def test_all_caches_share_one_size():
    idle, busy = TextCache(len), TextCache(lambda _: 4_000_000)
    idle.get("unused", lambda: "first")
    for number in range(30):
        busy.get(number, lambda: "first")
        assert TextCache.total_bytes() <= 32 * 2**20
    assert idle.get("unused", lambda: "again") == "again"


def test_an_unused_entry_is_dropped_within_a_quarter_of_an_hour(monkeypatch):
    cache, now = TextCache(len), 1000
    monkeypatch.setattr(TextCache, "_young_until", 0)
    monkeypatch.setattr(text_cache, "monotonic", lambda: now)
    cache.get("erased", lambda: "first")
    cache.get("used", lambda: "first")
    for now in (1310, 1620):  # noqa: B007
        assert cache.get("used", lambda: "again") == "first"
    assert cache.get("erased", lambda: "again") == "again"
