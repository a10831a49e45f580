"""A turn's work in the database: two statements when warm, and no more rows from a longer history when cold."""

import asyncio

import pytest
from sqlalchemy import text

from tests.support.service import Client

pytestmark = pytest.mark.on("postgres")

STRATEGIES = ("window", "summary", "memory")


def record_statements(api, monkeypatch):
    """The list that gains the number of rows of each statement, or None for a transaction."""
    database, seen = api.services.database, []
    transaction = database.transaction

    def counting(execute):
        async def counted(*arguments, **params):
            rows = await execute(*arguments, **params)
            seen.append(len(rows))
            return rows

        return counted

    def opened():
        seen.append(None)
        return transaction()

    for name in ("execute", "execute_prepared"):
        monkeypatch.setattr(database, name, counting(getattr(database, name)))
    monkeypatch.setattr(database, "transaction", opened)
    return seen


async def session_of(api, strategy, messages):
    session = await api.session(context={"strategy": strategy, "max_history_tokens": 1000})
    await api.append(session, *(f"Parcel {number} left the depot for zone {number % 7}." for number in range(messages)))
    await api.services.worker.drain()
    return session


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_a_warm_turn_is_two_statements(start, monkeypatch, strategy):
    api = await start(worker=False)
    session = await session_of(api, strategy, 400)
    await api.turn(session, "Where did parcel 17 go?")
    seen = record_statements(api, monkeypatch)
    await api.turn(session, "Where did parcel 17 go?")
    assert len(seen) == 2
    assert None not in seen


async def test_a_user_token_adds_no_statement_to_a_warm_turn(start, monkeypatch):
    # A token and its user's spending are read at most once a second, which a slow machine could pass.
    for module in ("storage.user_tokens", "usage.allowances"):
        monkeypatch.setattr(f"service.{module}.TTLCache", lambda **_: {})
    api = await start(worker=False)
    async with Client(api.url, (await api.ok("POST", "/v1/users/ada/tokens"))["token"]) as ada:
        session = await ada.session()
        await ada.turn(session, "Hello.")
        seen = record_statements(api, monkeypatch)
        await ada.turn(session, "Hello again.")
    assert len(seen) == 2


@pytest.mark.parametrize("strategy", STRATEGIES)
async def test_a_cold_turn_reads_no_more_rows_from_a_longer_history(start, monkeypatch, strategy):
    first, cold = await start(worker=False), await start(worker=False)
    sessions = [await session_of(first, strategy, messages) for messages in (2000, 8000)]
    seen, rows = record_statements(cold, monkeypatch), []
    for session in sessions:
        seen.clear()
        await cold.turn(session, "Where did parcel 17 go?")
        rows.append(sum(seen))
    # The search index is stored in one row for several hundred messages.
    assert rows[1] <= rows[0] * 1.25 + 20, rows


async def test_connections_that_turns_keep_at_hand_go_to_whoever_else_needs_them(start):
    api = await start(worker=False, database_pool_size=2)
    sessions = [await api.session() for _ in range(6)]
    await asyncio.gather(*(api.turn(session, "Hello.") for session in sessions))
    database = api.services.database
    async with asyncio.timeout(3), database.transaction() as first, database.transaction() as second:
        assert len({await each.scalar(text("SELECT pg_backend_pid()")) for each in (first, second)}) == 2
