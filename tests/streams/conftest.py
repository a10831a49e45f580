import pytest


@pytest.fixture
async def replicas(start, store):
    """Two that share Redis, or the one embedded process twice."""
    first = await start(worker=False)
    return first, await start(worker=False) if "redis_url" in store else first
