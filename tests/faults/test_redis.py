"""Redis that is down from the start, silent at the end, or a cluster."""

import asyncio
import time

import pytest

from service.storage.redis_client import TIMEOUT_SECONDS
from tests.faults.scenes import session_owing_a_summary
from tests.support.servers import Redis, RedisCluster, frozen
from tests.support.service import eventually, running

pytestmark = pytest.mark.on("postgres")


async def has_redis(api):
    return (await api.ok("GET", "/readyz"))["redis"]


async def test_all_works_before_redis_is_up_and_stops_while_it_is_silent(settings_for):
    with Redis() as redis:
        redis.stop()
        service = running(settings_for(redis_url=redis.url))
        api = await service.__aenter__()
        session = await session_owing_a_summary(api)
        assert (await api.settled(session))["version"] == 1
        assert (await api.turn(session, "Hello"))["context"]["tokens"]["summary"]
        assert not await has_redis(api)

        redis.start()
        await eventually(lambda: has_redis(api))
        await eventually(lambda: "xreadgroup" in redis.execute("client", "list"))
        with frozen(redis.pid):
            await asyncio.wait_for(service.__aexit__(None, None, None), 20)


async def test_a_busy_process_does_not_blame_redis(start):
    redis_client = (await start(worker=False)).services.redis
    asyncio.get_running_loop().call_soon(time.sleep, 1.2 * TIMEOUT_SECONDS)
    assert await redis_client.try_call(lambda redis: redis.incr(redis_client.key("test", "count"))) == 1


async def test_redis_cluster_carries_notices_summaries_and_limits(start, monkeypatch):
    # With no polling, only a notice that went through the cluster can start a job.
    monkeypatch.setattr("service.jobs.worker.POLL_SECONDS", 3600)
    with RedisCluster() as cluster:
        with frozen(cluster.nodes[0].pid):
            api = await start(redis_url=cluster.url, worker=False)
            await api.turn(await api.session(), "It started without its cluster.")
        await eventually(lambda: has_redis(api))
        other = await start(redis_url=cluster.url)
        sessions = [await session_owing_a_summary(api) for _ in range(12)]
        for session in sessions:
            assert (await api.settled(session))["version"] == 1
        held = [node.execute("keys", "*:summary").split() for node in cluster.nodes]
        assert sum(map(len, held)) == 12
        assert sum(map(bool, held)) > 1

        async with await api.for_tenant("shop", requests_per_minute=4) as tenant:
            for url in (api.url, other.url) * 2:
                await tenant.ok("GET", f"{url}/v1/sessions")
        counts = [
            int(node.execute("get", key))
            for node in cluster.nodes
            for key in node.execute("keys", "*:requests:*").split()
        ]
        assert sum(counts) == 4

        cluster.nodes[1].stop()
        for session in sessions:
            assert (await other.turn(session, "A shard is gone."))["context"]["tokens"]["summary"]


async def test_a_user_without_channels_is_told_so_and_keeps_the_rest_of_redis(start, caplog):
    caplog.set_level("WARNING", "service")  # A command that ran in this process may have raised it.
    with Redis() as redis:
        redis.execute("acl", "setuser", "app", "on", ">secret", "~*", "+@all")
        url = redis.url.replace("://", "://app:secret@")
        api = await start(redis_url=url, worker=False)
        session = await session_owing_a_summary(api)
        await eventually(lambda: "allchannels" in caplog.text)
        assert await has_redis(api)
        await start(redis_url=url)
        assert (await api.settled(session))["version"] == 1
