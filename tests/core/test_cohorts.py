"""Turns that arrive together take their stages together, and nobody waits for company."""

import asyncio
import time

from service.concurrency.cohorts import Cohorts, next_stage


async def take_stages(cohorts, name, seen):
    await cohorts.join()
    for stage in range(3):
        seen.append((stage, name))
        await next_stage()


async def test_members_take_each_stage_in_the_order_that_they_came():
    cohorts, seen = Cohorts(), []
    await asyncio.gather(*(take_stages(cohorts, name, seen) for name in "abc"))
    assert seen == [(stage, name) for stage in range(3) for name in "abc"]


async def test_a_cancelled_member_holds_up_no_other():
    cohorts, seen = Cohorts(), []
    first, second = (asyncio.create_task(take_stages(cohorts, name, seen)) for name in "ab")
    await asyncio.sleep(0)
    first.cancel()
    await second
    assert first.cancelled()
    assert seen == [(stage, "b") for stage in range(3)]


async def test_a_lone_task_goes_on_though_the_loop_is_never_idle():
    seen = []
    task = asyncio.create_task(take_stages(Cohorts(), "a", seen))
    for _ in range(1000):
        if not task.done():
            time.sleep(0.001)  # noqa: ASYNC251
            await asyncio.sleep(0)
    assert len(seen) == 3
