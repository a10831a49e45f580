"""`api` is a client of a running Longtalk, and `model` is its scripted provider.

A test runs twice: on SQLite with the embedded queue, and on Postgres with Redis. Mark it `on("postgres")` or
`on("embedded")` where the store makes no difference. `start(**settings)` gives another replica on the same store.
"""

import asyncio
import os
import secrets
from contextlib import AsyncExitStack, aclosing

import pytest

from service.conversation.settings import Settings
from service.storage.database import Database
from service.storage.migrate import migrate
from tests.support.model import MODEL, ScriptedModel
from tests.support.servers import Postgres, Redis
from tests.support.service import ADMIN_KEY, running


def pytest_configure(config):
    config.addinivalue_line("markers", "on(store): run on that store alone")
    for name in list(os.environ):
        if name.startswith(("LONGTALK_", "OPENAI_")):
            del os.environ[name]
    os.environ.update(OPENAI_AGENTS_DISABLE_TRACING="1", LANGSMITH_TRACING="false", HF_HUB_OFFLINE="1")


def pytest_generate_tests(metafunc):
    if "store" in metafunc.fixturenames:
        only = metafunc.definition.get_closest_marker("on")
        metafunc.parametrize("store", only.args if only else ("embedded", "postgres"), indirect=True)


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def template(postgres):
    """A migrated database, which each test clones."""

    async def make():
        async with aclosing(Database(Settings(database_url=postgres.url("migrated")))) as database:
            await migrate(database)

    postgres.execute("CREATE DATABASE migrated")
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(make())
    return "migrated"


@pytest.fixture
def store(request, tmp_path):
    """The settings of an empty store."""
    if request.param == "embedded":
        yield {"data_dir": tmp_path / "data"}
        return
    postgres, redis, template = map(request.getfixturevalue, ("postgres", "redis", "template"))
    name = f"test_{secrets.token_hex(6)}"
    postgres.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
    yield {
        "data_dir": tmp_path / "data",
        "database_url": postgres.url(name),
        "redis_url": redis.url,
        "redis_prefix": name,
    }
    postgres.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
async def model():
    async with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
def settings_for(store, model):
    def make(**overrides):
        provider = {"openai_base_url": model.url, "openai_api_key": "provider-key", "model": MODEL}
        provider["upstream_retries"] = 0  # So that one scripted failure fails one call.
        return Settings(**store | provider | {"context_window": model.window, "admin_key": ADMIN_KEY} | overrides)

    return make


@pytest.fixture
async def start(settings_for):
    async with AsyncExitStack() as stack:

        async def replica(*, worker=True, **overrides):
            return await stack.enter_async_context(running(settings_for(**overrides), worker=worker))

        yield replica


@pytest.fixture
async def api(start):
    return await start()
