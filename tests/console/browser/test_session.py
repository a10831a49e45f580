"""One session: why it forgot, and what an operator can do about it."""

import re

from playwright.async_api import expect

from tests.console.browser.steps import IN_BROWSER, button, confirm, entry, forgetful_session
from tests.support.model import tool_call

pytestmark = IN_BROWSER

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script> **{n}**"


async def test_each_message_shows_its_fate_in_the_chosen_turn(api, visit):
    session = await forgetful_session(api)
    await api.turn(session, "And now?", context={"strategy": "window"})
    page = await visit(f"sessions/{session}")
    await expect(page.locator(".verdict")).to_contain_text(re.compile(r"were left out.*“window” strategy"))
    await page.get_by_role("searchbox").fill("gate code 7741")
    match = page.locator(".match", has_text="7741")
    await expect(match).to_contain_text("Not in the prompt")
    await match.click()
    await expect(entry(page, 1).locator(".why")).to_contain_text("keeps only the newest messages")

    await page.get_by_role("slider").press("ArrowLeft")
    await expect(page.get_by_text("Turn ending at #86")).to_be_visible()
    await page.reload()
    await expect(entry(page, 1).locator(".why")).to_contain_text("Recall brought it back")
    await expect(entry(page, 3).locator(".badge")).to_have_text("Pinned")
    counts = await page.locator(".map .legend b").all_inner_texts()
    assert sum(map(int, counts)) == 85
    await page.locator(".legend").get_by_role("button", name="Summarised").click()
    await expect(page.locator(".entry.open")).to_contain_text("only what summary v")
    await page.get_by_role("searchbox").fill("#86")
    await page.keyboard.press("Enter")
    for seq, fate in [(85, "Verbatim"), (86, "Reply"), (87, "Later")]:
        await expect(entry(page, seq).locator(".badge")).to_have_text(fate)

    await page.get_by_role("tab", name="Overview").press("ArrowRight")
    await expect(page.get_by_role("tab", name="Prompt")).to_be_focused()
    await expect(page.get_by_role("tabpanel")).to_contain_text(re.compile("exact messages.*You sell.*7741", re.S))


async def test_pin_correct_the_summary_erase_and_fork(api, model, visit):
    model.summarise = lambda body: "The shelf comes on Monday. 顾客想要白色书架。"
    session = await forgetful_session(api)
    page = await visit(f"sessions/{session}?turn=next&message=10&tab=summary")
    await button(entry(page, 10), "Pin").click()
    await expect(entry(page, 10).locator(".badge")).to_have_text("Pinned")

    await button(page, "Edit").click()
    corrected = "The shelf comes on Friday. 顾客想要黑色书架。"
    await page.get_by_role("textbox", name="Summary").fill(corrected)
    await button(page, "Save").click()
    await expect(page.locator("del")).to_have_text(["Monday", "白色"])
    await expect(page.locator("ins")).to_have_text(["Friday", "黑色"])
    assert (await api.summary(session))["text"] == corrected

    await page.goto(f"{api.url}/console/#/sessions/{session}?message=1&tab=prompt")
    await button(entry(page, 1), "Erase").click()
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("dialog")).to_have_count(0)
    assert len(await api.messages(session)) == 86
    await button(entry(page, 1), "Erase").click()
    await confirm(page, "Erase")
    await expect(page.get_by_role("tabpanel")).to_contain_text("Messages that it held have been erased.")
    await expect(entry(page, 2)).to_be_visible()
    assert "7741" not in await page.content()

    await entry(page, 4).get_by_role("button").press("Enter")
    await button(page, "Fork from here").click()
    await expect(page.get_by_text("forked at #4")).to_be_visible()
    await expect(page.locator(".verdict")).to_contain_text("Nothing was forgotten")
    await button(page.locator(".page-head"), "Erase").click()
    await confirm(page, "Erase")
    await expect(page.locator("tbody tr")).to_have_count(1)


async def test_text_stays_text_in_another_tenants_session(api, visit):
    async with await api.for_tenant("shop") as shop:
        session = await shop.session(user=MARKUP, system=MARKUP, metadata={MARKUP: MARKUP})
        image = {"type": "image_url", "image_url": {"url": f"{api.url}/never-fetched.png"}}
        await shop.append(
            session,
            {"role": "user", "name": MARKUP, "content": [{"type": "text", "text": MARKUP}, image]},
            {"role": "assistant", "tool_calls": [tool_call("look", MARKUP)]},
            {"role": "tool", "tool_call_id": "call_1", "content": "😀" * 2000 + "the end"},
        )
    page = await visit()
    await page.locator("tbody a.cover").click()
    await expect(entry(page, 1).locator(".text")).to_have_text(MARKUP)
    await expect(entry(page, 2).locator(".text")).to_have_text(f"look({MARKUP})")
    await expect(entry(page, 3).locator(".text")).to_have_text("😀" * 900 + "…")
    await button(entry(page, 3), "Show all").click()
    await expect(entry(page, 3)).to_contain_text("the end")
    for tab in ("Prompt", "Details"):
        await page.get_by_role("tab", name=tab).click()
        await expect(page.get_by_role("tabpanel")).to_contain_text(MARKUP)
        await expect(page.locator("main img, main script")).to_have_count(0)


async def test_a_long_transcript_scrolls_through_a_bounded_window(api, visit):
    session = await api.session(context={"strategy": "window"})
    await api.append(session, *(f"Line {place}." for place in range(1000)))
    page = await visit(f"sessions/{session}")
    await expect(entry(page, 1000)).to_be_in_viewport()
    for top in range(961, 721, -40):
        await page.locator(".transcript").evaluate("pane => pane.scrollTop = 0")
        await expect(entry(page, top - 40)).to_be_attached()
        await expect(entry(page, top)).to_be_in_viewport()
    seqs = await page.locator(".entry").evaluate_all("all => all.map(each => Number(each.dataset.seq))")
    assert seqs == list(range(721, 921))
    await page.locator(".transcript").evaluate("pane => pane.scrollTop = pane.scrollHeight")
    await expect(entry(page, 960)).to_be_attached()
