"""What the worker stores, and what a process keeps."""

import pytest
from sqlalchemy import event, select

from service.recall.tables import segments
from service.storage.writes import Stale
from tests.context.scenes import COUNTER
from tests.recall.chats import SMALL, chat_with, filler, quoted, search

FACT = ("My locker code is 7391.", "Noted.")
ASKED = "What is my locker code?"


def statements_of(api):
    seen = []
    event.listen(api.services.database.engine.sync_engine, "before_cursor_execute", lambda *args: seen.append(args[2]))
    return seen


async def stored_rows(api, session):
    return await api.services.database.execute(select(segments).where(segments.c.session_id == session))


@pytest.mark.parametrize("later", [1500, 4500], ids=["ranked whole", "ranked in stretches"])
async def test_cold_and_warm_replicas_build_the_same_prompt_from_a_long_history(start, later):
    warm = await start()
    session = await chat_with(warm, *FACT, before=200, after=later)
    for seed in range(8):
        await warm.append(session, *filler(18, seed))
        await warm.context(session, ASKED)
    await warm.settled(session)
    cold = await start(worker=False)
    seen = statements_of(cold)
    assert FACT[0] in await quoted(cold, session, ASKED)
    assert sum("FROM messages" in statement for statement in seen) <= 8
    for content in (ASKED, "Did I call the carpet damp?", "Is a kettle noisy?", "The locker code slipped my mind."):
        assert await cold.context(session, content) == await warm.context(session, content)


@pytest.mark.on("embedded")
async def test_recall_does_not_wait_for_the_worker(start):
    api = await start(worker=False)
    session = await api.session(context=SMALL)
    await api.append(session, *FACT, *filler(1200))
    assert FACT[0] in await quoted(api, session, ASKED)
    assert not await stored_rows(api, session)


@pytest.mark.on("embedded")
async def test_a_warm_turn_in_a_short_session_adds_no_query(start):
    session = await chat_with(await start(), *FACT)
    api = await start(worker=False)
    await api.context(session, ASKED)
    await api.append(session, *filler(2))
    seen = statements_of(api)
    assert "ladder" in await quoted(api, session, "What did I say about the ladder?")
    assert not [statement for statement in seen if "FROM messages" in statement or "recall_" in statement]


async def test_the_index_grows_by_segments_that_a_fork_does_not_copy(api):
    session = await chat_with(api, *FACT)
    [first] = await stored_rows(api, session)
    await api.append(session, *filler(70))
    await api.settled(session)
    await api.services.memory.index(await api.services.sessions.get(None, session))
    assert sorted((row.after_seq, row.through_seq) for row in await stored_rows(api, session)) == [(0, 122), (122, 192)]
    assert first in await stored_rows(api, session)
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork", {}))["id"]
    await api.append(fork, *filler(70))
    await api.settled(fork)
    assert [(row.after_seq, row.passages) for row in await stored_rows(api, fork)] == [(192, 70)]


async def test_a_job_that_began_before_an_erase_stores_nothing(start):
    api = await start(worker=False)
    session = await api.session()
    [fact, *_] = await api.append(session, *FACT, *filler(70))
    before = await api.services.sessions.get(None, session)
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{fact['id']}")
    with pytest.raises(Stale):
        await api.services.memory.index(before)
    assert not await stored_rows(api, session)


@pytest.mark.on("embedded")
async def test_a_process_keeps_no_more_than_its_setting(start):
    api = await start(worker=False, recall_cache_mb=1)
    parent = await api.session()
    await api.append(parent, *FACT, *filler(1900))
    for _ in range(8):
        fork = (await api.ok("POST", f"/v1/sessions/{parent}/fork", {}))["id"]
        assert await search(api, "locker", session=fork)
    assert 2**19 < api.services.memory.nbytes <= 2**20
    assert await search(api, "locker", session=parent)


@pytest.mark.on("embedded")
async def test_an_index_larger_than_the_setting_outlasts_other_sessions_turns(start):
    api = await start(worker=False, recall_cache_mb=1)
    large, small = await api.session(context=SMALL), await api.session(context=SMALL)
    await api.append(large, *FACT, *(" ".join(f"w{n}x{word}" for word in range(150)) for n in range(1000)))
    await api.append(small, *FACT, *filler(120))
    for session in (large, small):
        assert FACT[0] in await quoted(api, session, ASKED)
    assert api.services.memory.nbytes > 2**20
    seen = statements_of(api)
    for session in (large, small):
        assert FACT[0] in await quoted(api, session, ASKED)
    assert not [statement for statement in seen if "recall_" in statement]
    [fact, *_] = await search(api, "locker", session=large)
    await api.ok("DELETE", f"/v1/sessions/{large}/messages/{fact['id']}")
    assert FACT[0] not in await quoted(api, large, ASKED)


@pytest.mark.on("embedded")
async def test_a_recalled_message_is_counted_by_its_words_alone(api, no_kept_words):
    session = await api.session(context=SMALL)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    pictured = {"role": "user", "content": [{"type": "text", "text": FACT[0]}, image]}
    mused = {"role": "assistant", "content": "That locker code is noted.", "reasoning_content": "Let me see. " * 9}
    await api.ok("POST", f"/v1/sessions/{session}/messages", {"messages": [pictured, mused]})
    await api.append(session, *filler(120))
    prompt = await api.context(session, ASKED)
    assert f"{FACT[0]}\nassistant: {mused['content']}" in prompt["messages"][-2]["content"]
    assert prompt["prompt_tokens"] == COUNTER.prompt(prompt["messages"], {})
