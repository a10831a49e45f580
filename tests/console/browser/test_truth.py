"""The console claims only what happened, and loses nothing that the operator has typed."""

import re

import pytest
from playwright.async_api import expect

from service.history_tool.tool import TOOL_NAME
from tests.console.browser.steps import ON_BOTH_STORES, button, confirm, entry, forgetful_session
from tests.support.model import Answer, tool_call

pytestmark = ON_BOTH_STORES
embedded = pytest.mark.on("embedded")


def prose(subject, sentences):
    return " ".join(f"The {subject} was discussed once more on day {day} of the review." for day in range(sentences))


async def test_a_match_is_marked_by_the_words_that_were_found(api, visit):
    session = await api.session(context={"max_history_tokens": 700})
    letter = f"Order 48213. {prose('invoice', 60)}\n\nThe zeppelin hangar opens at dawn."
    await api.append(session, "Hello.", letter, *(prose("shelf", 2) for _ in range(40)))
    await api.settled(session)
    await api.turn(session, "When does the zeppelin hangar open?")
    page = await visit(f"sessions/{session}")
    search, match = page.get_by_role("searchbox"), page.locator(".match")
    await search.fill("zeppelin dawn")
    await expect(match.locator(".badge")).to_have_text("In the prompt")
    await search.fill("#48213")
    await expect(match).to_contain_text("these words were not in the prompt")
    await match.click()
    await expect(entry(page, 2).locator(".badge")).to_have_text("Recalled, in part")
    await search.fill("shelf")
    await expect(page.locator(".findings")).to_contain_text("40 messages match.")

    session = await api.session(context={"max_prompt_tokens": 500})
    call = {"role": "assistant", "tool_calls": [tool_call("read")]}
    result = f"{prose('log', 100)} Penguins were seen. {prose('log', 100)}"
    await api.append(session, "Read it.", call)
    await api.turn(session, messages=[{"role": "tool", "tool_call_id": "call_1", "content": result}])
    await page.goto(f"{api.url}/console/#/sessions/{session}")
    await expect(page.locator(".verdict")).to_contain_text("1 message was clipped")
    await expect(entry(page, 3).locator(".badge")).to_have_text("Clipped")
    await search.fill("penguins")
    await expect(match.locator(".badge")).to_have_text("Not in the prompt")


@embedded
async def test_the_summary_tab_shows_the_version_that_the_turn_used(api, model, visit):
    model.summarise = lambda body: "The shelf comes on Monday."
    session = await forgetful_session(api)
    await api.ok("PUT", f"/admin/sessions/{session}/summary", {"text": "The shelf comes on Friday."})
    await api.turn(session, "And now?")
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork"))["id"]
    page = await visit()
    panel = page.get_by_role("tabpanel")
    for each in (session, fork):
        await page.goto(f"{api.url}/console/#/sessions/{each}?tab=summary")
        await expect(panel).to_contain_text("Friday")
        await button(page, "Earlier turn").click()
        await expect(panel).to_contain_text("Monday")

    await page.goto(f"{api.url}/console/#/sessions/{fork}?tab=summary&turn=86&message=1")
    await button(entry(page, 1), "Erase").click()
    await expect(page.get_by_role("dialog")).to_contain_text(re.compile("original session.*Replies that repeat"))
    await confirm(page, "Erase")
    await expect(panel).to_contain_text("The summary that it used has been erased.")


@embedded
async def test_a_draft_outlives_tabs_languages_refusals_and_a_newer_summary(api, visit):
    session = await forgetful_session(api)
    page = await visit(f"sessions/{session}?tab=summary&turn=next")
    await button(page, "Edit").click()
    box = page.locator("textarea")
    await box.fill("shelf " * 900)
    await page.get_by_role("tab", name="Details").click()
    await page.get_by_role("tab", name="Summary").click()
    await button(page, "中文").click()
    await expect(box).to_have_value("shelf " * 900)
    await button(page, "保存").click()
    await expect(page.get_by_role("alert")).to_contain_text("摘要太长")

    await box.fill("Mine.")
    await api.ok("PUT", f"/admin/sessions/{session}/summary", {"text": "Theirs."})
    await button(page, "保存").click()
    await expect(page.locator("ins")).to_contain_text("Theirs")
    await button(page, "保存").click()
    await expect(box).to_have_count(0)
    assert (await api.summary(session))["text"] == "Mine."


@embedded
async def test_a_cache_hit_claims_no_prompt_and_a_pin_that_cannot_fit_is_refused(api, visit):
    for _ in range(2):
        session = await api.session(cache={"mode": "exact", "scope": "tenant"}, context={"max_prompt_tokens": 300})
        await api.turn(session, "When are you open?")
    await api.append(session, "word " * 400)
    page = await visit(f"sessions/{session}?message=1")
    await expect(page.locator(".verdict")).to_contain_text("The model was not called")
    await expect(entry(page, 1)).to_contain_text(re.compile("Not sent.*was not sent"))
    await entry(page, 3).locator(".entry-head").click()
    await button(entry(page, 3), "Pin").click()
    await expect(page.locator(".toast")).to_contain_text("cannot be pinned")
    await page.get_by_role("link", name="Compare strategies").click()
    await expect(page.locator(".bubble .chip")).to_have_text("From the cache")


@embedded
async def test_folded_steps_and_what_the_history_tool_fetched(api, model, visit):
    session = await api.session(context={"max_prompt_tokens": 2000, "history_tool": True, "strategy": "summary"})
    log = ["Run the jobs."]
    for step in range(60):
        output = f"{prose('log', 8)} {'The heron flew. ' * (step == 1)}{prose('log', 8)}"
        log.append({"role": "assistant", "tool_calls": [tool_call("run", id=f"c{step}")]})
        log.append({"role": "tool", "tool_call_id": f"c{step}", "content": output})
    await api.append(session, *log)
    await api.settled(session)
    model.say(Answer(tool_calls=[tool_call(TOOL_NAME, {"message": 5})]), "A bird.")
    await api.turn(session, "What flew?")
    page = await visit(f"sessions/{session}")
    await expect(page.get_by_role("tabpanel")).to_contain_text(re.compile("searches 0 · reads 1.*Folded steps"))
    await page.get_by_role("searchbox").fill("heron")
    await expect(page.locator(".match")).to_contain_text(re.compile("In the prompt.*history tool"))
