"""What carries across a user's sessions with no model."""

import pytest
from sqlalchemy import event

from tests.profiles.test_extraction import ALLERGY, NEW, OLD


@pytest.mark.on("embedded")
async def test_a_users_words_and_standing_wishes_reach_the_next_session_dated(ada):
    said = {"role": "user", "content": "Always answer in Chinese.", "created_at": "2026-03-01T00:00:00Z"}
    await ada.session(said, "好的。", OLD, "Noted.")
    await ada.session(NEW, "Noted.")
    earlier = (await ada.prompt("Send it to my address."))["messages"][0]["content"]
    assert earlier.index("2026-03-01") < earlier.index("in Chinese") < earlier.index(OLD) < earlier.index(NEW)


async def test_a_replica_sees_every_change_to_the_users_other_sessions(api, ada, start):
    replica, session = await start(worker=False), await ada.session("Hello.", "Hello.")

    async def sees(words):
        return words in str(await replica.context(session, "What do you know about me?"))

    assert not await sees(OLD)
    other = await ada.session(OLD, "Noted.", recall_scope="session")
    assert await sees(OLD)
    await api.append(other, NEW, "Noted.")
    for n in range(17):
        await ada.session(f"Hello {n}.")
    assert await sees(NEW)
    await api.ok("DELETE", f"/v1/sessions/{other}")
    await api.append(session, "Hello.", "Hello.")
    assert not await sees(OLD)
    await api.append(unowned := await api.session(), ALLERGY)
    await api.ok("PATCH", f"/v1/sessions/{unowned}", {"user": "ada"})
    assert await sees(ALLERGY)
    records = '{"session": {"user": "ada"}}\n{"message": {"role": "user", "content": "I keep bees."}}'
    assert (await api.post("/v1/import", content=records)).is_success
    assert await sees("I keep bees.")


@pytest.mark.on("embedded")
async def test_a_turn_does_not_read_all_the_users_sessions(api, ada):
    for n in range(3):
        await api.turn(await ada.session(), f"Hello {n}.")
    session, statements = await ada.session(), []
    engine = api.services.database.engine.sync_engine
    event.listen(engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    await api.turn(session, "Hello.")
    assert statements and not any("sessions.user =" in each.replace('"', "") for each in statements)
