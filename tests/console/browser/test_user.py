"""The page of one user."""

import json
import re

from playwright.async_api import expect

from tests.console.browser.steps import ON_BOTH_STORES, button, confirm

pytestmark = ON_BOTH_STORES


async def test_a_user_s_sessions_profile_usage_export_and_erase(api, visit):
    async with await api.for_tenant("shop") as shop:
        await shop.turn(await shop.session(user="ann/李"), "Where is my parcel?")
    await api.session(user="ann/李")
    page = await visit("sessions?tenant=shop")
    await page.get_by_role("link", name="ann/李").click()
    await expect(page.locator(".stat").first).to_contain_text("in 1 calls")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("Where is my parcel")])

    await page.get_by_label("Add an entry").fill("I live in York.")
    await page.keyboard.press("Enter")
    await button(page, "Edit").click()
    await page.get_by_label("Entry", exact=True).fill("I live in Leeds.")
    await button(page, "Save").click()
    await expect(page.locator(".profile .text")).to_have_text("I live in Leeds.")

    async with page.expect_download() as started:
        await button(page, "Export").click()
    records = [json.loads(line) for line in (await (await started.value).path()).read_text("utf-8").splitlines()]
    assert [record["message"]["content"] for record in records[1:]] == ["Where is my parcel?", "Okay."]

    await button(page, "Erase this user").click()
    await confirm(page, "Erase")
    await expect(page.locator("tbody tr")).to_have_text([re.compile("default")])
