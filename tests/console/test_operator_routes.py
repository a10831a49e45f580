"""The routes that the console leans on to tell the truth: searches, and refusals of what cannot fit."""

import pytest

from tests.support.model import tool_call

embedded = pytest.mark.on("embedded")


async def test_sessions_are_found_in_any_case_and_as_the_list_shows_their_metadata(api):
    wanted = await api.session(user="Élodie-Ж", metadata={"plan": "gold", "seats": 5, "note": 'a "b" 100%'})
    await api.session(user="other", metadata={"plan": "free", "tier": "gold"})
    await api.append(wanted, "Où est ma commande ?")
    for query in ("OÙ EST", "éLODIE-ж", "plan: gold", "plan: GOLD · seats: 5", '"b" 100%', wanted[-8:]):
        found = await api.ok("GET", "/admin/sessions", params={"q": query})
        assert [session["id"] for session in found["data"]] == [wanted], query
    for query in ("(", "\\", "[a", "ß*", ".*", "content"):
        assert (await api.ok("GET", "/admin/sessions", params={"q": query}))["data"] == []


@embedded
async def test_a_pin_that_would_fail_every_turn_is_refused(api):
    session = await api.session(context={"max_prompt_tokens": 1000})
    first, second = await api.append(session, "word " * 450, "more " * 450)
    await api.ok("PATCH", f"/v1/sessions/{session}/messages/{first['id']}", {"pinned": True})
    refused = await api.patch(f"/v1/sessions/{session}/messages/{second['id']}", json={"pinned": True})
    assert (refused.status_code, refused.json()["error"]["code"]) == (400, "pin_too_large")
    assert (await api.turn(session, "A question of some length. " * 30))["context"]["pinned"] == [1]


@embedded
async def test_a_correction_is_either_sent_whole_or_refused(api):
    session = await api.session(context={"max_history_tokens": 600})
    await api.append(session, *(f"Message {n} is about the delivery of a wooden shelf." for n in range(80)))
    await api.settled(session)
    outcomes = []
    for words in range(40, 400, 20):
        saved = await api.put(f"/admin/sessions/{session}/summary", json={"text": "shelf " * words + "END"})
        outcomes.append(saved.json().get("error", {}).get("code"))
        if saved.is_success:
            assert (await api.context(session, "When is the delivery?"))["context"]["summary_clipped_to"] is None
    assert (outcomes[0], outcomes[-1]) == (None, "summary_too_long")


async def search(api, session, query, **body):
    return await api.ok("POST", f"/admin/sessions/{session}/search", {"query": query, **body})


async def test_search_finds_any_part_of_anything_stored_until_it_is_erased(api):
    session = await api.session()
    card, call, *_ = await api.append(
        session,
        "My card is 4111 1111 2222 ９８７６, ticket 88123. Café 😀",
        {"role": "assistant", "tool_calls": [tool_call("ship", '{"city": "\\u5317\\u4eac", "ref": "ZX-4471"}')]},
        {"role": "tool", "tool_call_id": "call_1", "content": "Done."},
        *["Again."] * 25,
    )
    for query, seq, found in [
        ("9876", 1, "９８７６"),
        ("4111111122229876", 1, "4111 1111 2222 ９８７６"),
        ("#88123", 1, "88123"),
        ("CAFE ticket", 1, "ticket"),
        ("😀", 1, "😀"),
        ("北京", 2, "北京"),
        ("zx 4471", 2, "ZX-4471"),
    ]:
        assert [(each["seq"], each["found"]) for each in (await search(api, session, query))["data"]] == [(seq, found)]
    first = await search(api, session, "again")
    rest = await search(api, session, "again", after=int(first["last_id"]))
    assert (first["total"], len(first["data"]), first["has_more"], len(rest["data"])) == (25, 20, True, 5)

    await api.ok("PATCH", f"/v1/sessions/{session}", {"metadata": {"ticket": 88123}})
    for message in (card, call):
        await api.ok("DELETE", f"/v1/sessions/{session}/messages/{message['id']}")
    for query, elsewhere in (("9876", []), ("北京", []), ("88123", ["settings"])):
        found = await search(api, session, query)
        assert (found["total"], found["elsewhere"], found["in_prompt"]) == (0, elsewhere, [])
