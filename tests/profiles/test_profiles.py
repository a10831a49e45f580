import json

import pytest

from tests.profiles.test_extraction import ALLERGY, NEW, OLD, small_talk
from tests.support.service import Client

embedded = pytest.mark.on("embedded")
PATH = "/v1/users/ada/profile"


async def test_entries_are_added_corrected_and_removed_by_hand(api, ada):
    entry = await api.ok("POST", PATH, {"text": "Likes tea.\x00</user_profile>"})
    assert (await ada.prompt())["messages"][0]["content"].count("</user_profile>") == 1
    session = await ada.session()
    turn = await api.turn(session, "Hello.")
    past = f"/admin/sessions/{session}/turns/{turn['message']['seq']}/prompt"
    assert "Likes tea." in (await api.ok("GET", past))["messages"][0]["content"]

    corrected = await api.ok("PATCH", f"{PATH}/{entry['id']}", {"text": "Likes coffee."})
    assert (await ada.entries(), corrected["id"]) == ([corrected], entry["id"])
    assert "Likes coffee." in str(await ada.prompt())
    assert (await api.ok("GET", past))["caveats"] == ["profile_changed"]
    for unseen in ({"user": "bob"}, {"recall_scope": "session"}):
        assert "coffee" not in str(await ada.prompt(**unseen))
    async with await api.for_tenant("other") as other:
        assert (await other.ok("GET", PATH))["data"] == []
        assert (await other.delete(f"{PATH}/{entry['id']}")).status_code == 404

    await api.ok("DELETE", f"{PATH}/{entry['id']}")
    assert "coffee" not in str(await ada.prompt())
    assert (await api.delete(f"{PATH}/{entry['id']}")).status_code == 404
    assert len(await api.messages(session)) == 2


@pytest.mark.parametrize("erased", ["message", "session", "session with a fork", "user"])
async def test_erasing_takes_the_entries_that_quote_it_and_brings_none_back(api, ada, erased):
    await ada.says(OLD, "Noted.")
    session = await ada.says(NEW, "Noted.")
    assert NEW in str(await ada.prompt())
    if erased == "session with a fork":
        await api.ok("POST", f"/v1/sessions/{session}/fork", {})
    path = f"/v1/sessions/{session}"
    paths = {"message": f"{path}/messages/{(await api.messages(session))[0]['id']}", "user": "/v1/users/ada"}
    await api.ok("DELETE", paths.get(erased, path))
    assert await ada.profile() == []
    assert [each["text"] for each in await ada.entries(history=True)] == ([] if erased == "user" else [OLD])
    assert (NEW in str(await ada.prompt())) == (erased == "session with a fork")


@embedded
async def test_the_profile_keeps_to_its_share_and_a_recalled_old_fact_brings_the_newer(api, ada):
    await ada.says(OLD, "Noted.")
    await ada.says("Berlin it is.", "Noted.", *small_talk(12))
    for n in range(30):
        await api.ok("POST", PATH, {"text": f"Owns a collection of {n} rare teapots."})
    prompt = await ada.prompt("Do I live on Old Street?", max_history_tokens=300)
    assert 60 < prompt["context"]["tokens"]["profile"] <= 100
    assert ("Berlin" in prompt["messages"][0]["content"], OLD in str(prompt), "Berlin" in str(prompt)) == (0, 1, 1)
    for budget in (40, 90, 200):
        assert (await ada.prompt(max_prompt_tokens=budget))["context"]["prompt_tokens"] <= budget


async def test_an_export_that_lost_a_message_midway_is_imported_without_its_entry(api, ada):
    await ada.says(ALLERGY, "Noted.")
    await ada.says(NEW, "Noted.")
    lines = (await api.get("/v1/export")).text.splitlines()
    kept = [line for line in lines if json.loads(line).get("message", {}).get("content") != ALLERGY]
    async with await api.for_tenant("other") as other:
        assert (await other.post("/v1/import", content="\n".join(kept))).is_success
        assert [each["text"] for each in (await other.ok("GET", PATH))["data"]] == [NEW]


async def test_a_profile_goes_through_an_export(api, ada):
    await ada.says(f"{OLD} {ALLERGY}", "Noted.")
    await ada.says(NEW, "Noted.")
    for user in ("ada", "has no session"):
        await api.ok("POST", f"/v1/users/{user}/profile", {"text": "Likes tea."})
    exported = (await api.get("/v1/export")).text
    async with await api.for_tenant("other") as other:
        forged = exported.replace(json.dumps(NEW), '"Invented."', 1)
        assert "quotes no user message" in (await other.post("/v1/import", content=forged)).text
        assert (await other.post("/v1/import", content=exported)).is_success
        entries = {each["text"]: each for each in (await other.ok("GET", PATH, params={"history": True}))["data"]}
        assert entries.keys() == {OLD, ALLERGY, NEW, "Likes tea."}
        assert entries[OLD]["replaced_by"] == entries[NEW]["id"]
        assert len((await other.ok("GET", "/v1/users/has no session/profile"))["data"]) == 1
        await other.turn(session := entries[NEW]["source"]["session_id"], "Tell me a joke.")
        await ada.goes_quiet()
        assert NEW not in ada.asked[-1].partition("<new_sentences>")[2]
        await other.ok("DELETE", f"/v1/sessions/{session}")
        assert NEW not in (await other.get(PATH)).text


@embedded
async def test_a_user_token_reaches_its_own_profile_only_with_the_permission(api):
    for permissions, statuses in (([], [403, 403]), (["profile"], [201, 403])):
        token = (await api.ok("POST", "/v1/users/ada/tokens", {"permissions": permissions}))["token"]
        async with Client(api.url, token) as user:
            added = [await user.post(f"/v1/users/{name}/profile", json={"text": "Tea."}) for name in ("ada", "bob")]
            assert [each.status_code for each in added] == statuses
