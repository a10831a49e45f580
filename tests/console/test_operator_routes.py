"""The routes that the console leans on to tell the truth: searches, and refusals of what cannot fit."""

import pytest

embedded = pytest.mark.on("embedded")


async def test_sessions_are_found_in_any_case_and_as_the_list_shows_their_metadata(api):
    wanted = await api.session(user="Élodie-Ж", metadata={"plan": "gold", "seats": 5, "note": 'a "b" 100%'})
    await api.session(user="other", metadata={"plan": "free", "tier": "gold"})
    for query in ("éLODIE-ж", "plan: gold", "plan: GOLD · seats: 5", '"b" 100%', wanted[-8:]):
        found = await api.ok("GET", "/admin/sessions", params={"q": query})
        assert [session["id"] for session in found["data"]] == [wanted], query
    for query in ("(", "\\", "[a", "ß*", ".*"):
        assert (await api.ok("GET", "/admin/sessions", params={"q": query}))["data"] == []


@embedded
async def test_a_pin_that_would_fail_every_turn_is_refused(api):
    session = await api.session(context={"max_prompt_tokens": 1000})
    first, second = await api.append(session, "word " * 450, "more " * 450)
    await api.ok("PATCH", f"/v1/sessions/{session}/messages/{first['id']}", {"pinned": True})
    refused = await api.patch(f"/v1/sessions/{session}/messages/{second['id']}", json={"pinned": True})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "pin_too_large")
    assert (await api.turn(session, "A question of some length. " * 30))["context"]["pinned"] == [1]
