"""A database that answers reads and refuses writes."""

import pytest
from sqlalchemy import event, text

from service.app import open_services
from service.conversation.errors import Misconfigured


@pytest.mark.on("postgres")
async def test_a_read_only_database_is_refused_at_start(settings_for, store, postgres):
    postgres.execute(f"ALTER DATABASE {store['redis_prefix']} SET default_transaction_read_only = on")
    with pytest.raises(Misconfigured, match="ReadOnly"):
        await open_services(settings_for()).__aenter__()


@pytest.mark.on("embedded")
async def test_on_a_full_disk_only_the_first_turn_pays_and_the_replica_is_not_ready(start, model):
    api = await start(worker=False)
    database, session = api.services.database, await api.session()
    limit = (await database.execute(text("PRAGMA page_count")))[0][0]

    @event.listens_for(database.engine.sync_engine, "checkout")
    def limit_pages(connection, *_):
        connection.execute(f"PRAGMA max_page_count={limit}")

    for _ in range(3):
        assert (await api.try_turn(session, "A message that needs new pages. " * 500)).status_code == 503
    assert (len(model.requests), (await api.get("/readyz")).status_code) == (1, 503)
    limit *= 100
    await api.ok("GET", "/readyz")
    await api.turn(session, "There is room again.")
