import asyncio
import re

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
    await expect(page.locator(".live")).to_contain_text(re.compile(r"of 600 tokens.*Recent turns"))

    model.say(Answer("Never quite finished.", hold_after=1))
    await box.fill("Go on.")
    await box.press("Enter")
    await expect(reply).to_have_text("Never")
    await button(page, "Stop").click()
    await expect(page.get_by_text("Incomplete")).to_be_visible()
    await eventually(lambda: model.disconnects)

    await page.get_by_role("link", name="New chat").click()
    await button(page, "Load a sample history").click()
    for strategy, remembers in [("memory", True), ("window", False)]:
        await button(page.get_by_role("article", name=strategy), "Show the prompt").click()
        assert ("7741" in await page.get_by_role("dialog").inner_text()) == remembers
        await page.keyboard.press("Escape")


async def test_strategies_follow_the_budget_and_a_real_session_is_never_changed(api, model, visit):
    session = await forgetful_session(api)
    before = await api.ok("GET", f"/v1/sessions/{session}")
    page = await visit(f"playground?session={session}")
    totals = page.locator(".strategy .total")
    await expect(totals).to_contain_text(["of 600 tokens"] * 5)
    await page.get_by_role("slider").press("ArrowLeft")
    await expect(totals).to_contain_text(["of 500 tokens"] * 5)
    window = await api.context(session, context={"strategy": "window", "max_prompt_tokens": 500})
    await expect(totals.nth(2).locator("strong")).to_have_text(str(window["prompt_tokens"]))

    model.say("In the fork.")
    await page.get_by_role("textbox", name="Message").fill("Hello?")
    await button(page, "Send").click()
    await expect(page.locator(".bubble").last).to_contain_text("full history")
    assert await api.ok("GET", f"/v1/sessions/{session}") == before
    fork = (await api.ok("GET", "/v1/sessions"))["data"][0]
    assert (fork["parent_id"], fork["last_seq"]) == (session, 88)
