import asyncio
import re
from unittest.mock import ANY

from playwright.async_api import expect

from tests.console.browser.steps import IN_BROWSER, button, forgetful_session
from tests.support.model import Answer, Failure
from tests.support.service import eventually

pytestmark = IN_BROWSER


async def test_a_reply_streams_and_a_failed_turn_gives_its_words_back(api, model, visit):
    gate = asyncio.Event()
    model.say(Failure(400, "No such shelf."), Answer("First half, second half.", gate=gate, hold_after=2))
    page = await visit("playground")
    box, reply = page.get_by_role("textbox", name="Message"), page.locator(".bubble[data-role=assistant] .text").last
    await box.fill("你好")
    await box.press("Enter")
    await expect(page.get_by_role("alert")).to_be_visible()
    await expect(box).to_have_value("你好")

    await box.press("Enter")
    await expect(reply).to_have_text("First half")
    gate.set()
    await expect(reply).to_have_text("First half, second half.")
    await expect(page.locator(".live")).to_contain_text(re.compile(r"Recent turns.*history 600"))

    model.say(Answer("Never quite finished.", hold_after=1))
    await box.fill("Go on.")
    await box.press("Enter")
    await expect(reply).to_have_text("Never")
    await button(page, "Stop").click()
    await expect(page.get_by_text("Stopped")).to_be_visible()
    await eventually(lambda: model.disconnects)

    await button(page, "New chat").click()
    await button(page, "Load a sample history").click()
    for strategy, remembers in [("memory", True), ("window", False)]:
        await button(page.get_by_role("article", name=strategy), "Show the prompt").click()
        assert ("7741" in await page.get_by_role("dialog").inner_text()) == remembers
        await page.keyboard.press("Escape")


async def test_strategies_follow_the_budget_and_a_real_session_is_never_changed(api, model, visit):
    session = await forgetful_session(api, system="You sell shelves. " * 200)
    before = await api.ok("GET", f"/v1/sessions/{session}")
    page = await visit(f"playground?session={session}")
    totals = page.locator(".strategy .total")
    await expect(totals).to_have_count(5)
    await page.get_by_role("slider").press("ArrowLeft")
    window = await api.context(session, context={"strategy": "window", "max_history_tokens": 500})
    await expect(totals.nth(2).locator("strong")).to_have_text(f"{window['prompt_tokens']:,}")

    model.say("In the fork.")
    await page.get_by_role("textbox", name="Message").fill("Hello?")
    await button(page, "Send").click()
    await expect(page.locator(".bubble").last).to_contain_text("full history")
    assert await api.ok("GET", f"/v1/sessions/{session}") == before | {"updated_at": ANY}
    fork = (await api.ok("GET", "/v1/sessions"))["data"][0]
    assert (fork["parent_id"], fork["last_seq"]) == (session, 88)


async def test_a_turn_is_stored_once_whatever_befalls_the_page(api, model, visit):
    gate = asyncio.Event()
    model.say(Answer("First half, second half.", gate=gate, hold_after=2))
    page = await visit("playground")
    box, reply = page.locator(".composer textarea"), page.locator(".bubble[data-role=assistant] .text")

    async def lose_the_answer(route):
        sending = asyncio.create_task(route.fetch())
        await eventually(lambda: model.requests)
        await route.abort()
        await asyncio.wait([sending])

    await page.route("**/turns", lose_the_answer, times=1)
    await box.fill("Hello?")
    await button(page, "Send").dblclick()
    await expect(page.get_by_text("The connection is lost")).to_be_visible()
    await expect(reply).to_have_text("First half")
    await box.fill("A draft.")
    await button(page, "中文").click()
    await expect(box).to_have_value("A draft.")
    await expect(reply).to_have_text("First half")
    await page.reload()
    await expect(reply).to_have_text("First half")
    gate.set()
    await expect(page.locator(".bubble")).to_contain_text(["Hello?", "完整历史"])
    [session] = (await api.ok("GET", "/v1/sessions"))["data"]
    assert (session["last_seq"], len(model.requests)) == (2, 1)


async def test_only_a_model_that_has_answered_is_saved(api, model, visit):
    model.say(Failure(404, "The model `gpt-4oo` does not exist."), Answer("Cut", finish_reason="length"))
    page = await visit("playground")
    box, name = page.locator(".composer textarea"), page.get_by_label("Model")
    await name.fill("gpt-4oo")
    await box.fill("Hello?")
    await box.press("Enter")
    await expect(page.locator(".chat").get_by_role("alert")).to_contain_text("no such model")
    [session] = (await api.ok("GET", "/v1/sessions"))["data"]
    assert session["model"] == "gpt-4o-mini"
    await name.fill("gpt-4o")
    await box.press("Enter")
    await expect(page.locator(".bubble .chip")).to_have_text("Reached its output limit")
    await page.reload()
    await expect(name).to_have_value("gpt-4o")
    assert (await api.ok("GET", f"/v1/sessions/{session['id']}"))["model"] == "gpt-4o"
