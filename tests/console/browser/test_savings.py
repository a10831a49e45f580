from playwright.async_api import expect

from tests.console.browser.steps import IN_BROWSER, button, confirm, forgetful_session
from tests.support.model import Failure

pytestmark = IN_BROWSER


async def test_savings_cache_entries_and_failed_jobs(api, model, visit):
    session = await forgetful_session(api)
    for _ in range(3):
        await api.turn(await api.session(cache={"mode": "exact", "scope": "tenant"}), "When are you open?")
    saved = (await api.ok("GET", "/admin/usage"))["totals"]["saved"]
    page = await visit("savings")
    for cause, name in [("context", "Shorter prompts"), ("cache", "Response cache")]:
        await expect(page.get_by_role("row", name=name).get_by_role("cell").nth(2)).to_have_text(
            f"{saved[cause]['tokens']:,}"
        )
    await expect(page.locator(".stat", has_text="Cache hits").locator("strong")).to_have_text("2")

    await page.get_by_role("link", name="1 entry").click()
    await page.get_by_label("Search questions").fill("closed")
    await expect(page.get_by_text("Nothing matches")).to_be_visible()
    await page.get_by_label("Search questions").fill("YOU OPEN")
    await button(page, "When are you open?").click()
    await expect(page.get_by_role("dialog")).to_contain_text("Whole tenant")
    await page.keyboard.press("Escape")
    await page.get_by_label("Search questions").fill("")
    await button(page.get_by_role("row", name="When are you open?"), "Mark wrong").click()
    await confirm(page, "Mark wrong")
    await expect(page.locator(".badge")).to_have_text("Wrong")
    await button(page, "Empty the cache").click()
    await confirm(page, "Erase")
    await expect(page.get_by_text("The cache is empty")).to_be_visible()

    model.summarise = lambda body: Failure(401, "Your key was revoked.")
    await api.ok("POST", f"/admin/sessions/{session}/summary/rebuild")
    await page.get_by_role("tab", name="Jobs").click()
    await page.get_by_role("row", name="Failed").get_by_role("link").click()
    await expect(page.locator(".background")).to_contain_text("Background work is failing")
    await page.get_by_role("link", name="Compare strategies").click()
    await expect(page.locator(".background")).to_contain_text("Background work is failing")
    model.summarise = lambda body: "The shelf comes on Monday."
    await button(page, "Retry").click()
    await expect(page.locator(".background")).to_be_hidden()
