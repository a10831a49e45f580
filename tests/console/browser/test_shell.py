"""Signing in, the list of sessions, both languages and a narrow screen."""

import re

from playwright.async_api import expect

from tests.console.browser.steps import IN_BROWSER, button, forgetful_session

pytestmark = IN_BROWSER


async def test_sign_in_then_page_search_and_filter_sessions(api, visit):
    for place in range(52):
        await api.session(user=f"customer-{place}", metadata={"topic": "退货" if place == 7 else "delivery"})
    tenant_key = (await api.ok("POST", "/admin/keys", {"tenant": "shop"}))["key"]
    page = await visit("sessions?order=asc", signed_in=False)
    for key, refusal in [("wrong", "not this service's"), (tenant_key, "a tenant's key"), ("密钥", "not this")]:
        await page.get_by_label("Admin key").fill(key)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text(refusal)
    await page.get_by_label("Admin key").fill(api.key)
    await page.keyboard.press("Enter")

    rows = page.locator("tbody tr")
    await expect(rows).to_have_count(50)
    assert await page.evaluate("localStorage.length") == 0
    await button(page, "Next").click()
    await expect(rows).to_contain_text(["customer-50", "customer-51"])
    await page.reload()
    await expect(rows).to_have_count(2)
    await rows.first.locator("a.cover").click()
    await page.get_by_role("heading").get_by_role("link", name="Sessions").click()
    await expect(rows).to_have_count(2)
    await button(page, "Previous").click()
    await expect(rows).to_have_count(50)
    await page.go_back()
    await expect(rows).to_have_count(2)
    await page.get_by_label("Search ids").fill("退货")
    await expect(rows).to_have_text([re.compile("customer-7topic")])
    await page.get_by_label("Tenant").fill("shop")
    await expect(page.get_by_text("No session matches")).to_be_visible()

    await page.context.set_offline(True)
    await button(page, "Clear filters").click()
    await expect(page.get_by_role("alert")).to_contain_text("not answering")
    await page.context.set_offline(False)
    await button(page, "Try again").click()
    await expect(rows).to_have_count(50)
    await button(page, "Sign out").click()
    await expect(page.get_by_label("Admin key")).to_be_visible()
    assert await page.evaluate("sessionStorage.length") == 0


async def test_chinese_and_dark_follow_the_browser_and_every_page_fits_a_phone(api, visit):
    session = await forgetful_session(api, user="u" * 200)
    page = await visit(locale="zh-CN", color_scheme="dark", viewport={"width": 360, "height": 740})
    for address, text in [
        ("sessions", "The gate code"),
        (f"sessions/{session}", "两轮对话之后"),
        (f"playground?session={session}", "查看提示词"),
        ("savings", "按日期"),
        (f"user?user={'u' * 200}", "还没有条目"),
        ("sessions/sess_none", "没有这个会话"),
    ]:
        await page.goto(f"{api.url}/console/#/{address}")
        await expect(page.get_by_text(text).first).to_be_visible()
        assert await page.evaluate("document.documentElement.scrollWidth") == 360, address
    await expect(page.locator("body")).to_have_css("background-color", "rgb(15, 17, 22)")
    await button(page, "浅色").click()
    await button(page, "English").click()
    await page.reload()
    await expect(page.get_by_text("There is no such session")).to_be_visible()
    await expect(page.locator("body")).to_have_css("background-color", "rgb(245, 246, 248)")
