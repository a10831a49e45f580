"""examples/chat in Chromium, against two replicas behind nginx."""

import asyncio
import runpy
import socket
from contextlib import AsyncExitStack
from pathlib import Path

import pytest
import pytest_asyncio
import uvicorn
from playwright.async_api import expect

from tests.streams.steps import SO_FAR, WORDS, held_reply
from tests.support.model import Failure
from tests.support.servers import Nginx
from tests.support.service import Server, running

pytestmark = [pytest.mark.on("postgres"), pytest.mark.asyncio(loop_scope="session")]

SERVER = Path(__file__).parents[3] / "examples" / "chat" / "server.py"


@pytest_asyncio.fixture(loop_scope="session")
async def site(settings_for, monkeypatch):
    """The address of the example's server, and the nginx that its page calls."""
    async with AsyncExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        settings = settings_for(cors_origins=[origin])
        replicas = [await stack.enter_async_context(running(settings, worker=False)) for _ in range(2)]
        nginx = stack.enter_context(Nginx(*(replica.base_url.port for replica in replicas)))
        monkeypatch.setenv("LONGTALK_URL", nginx.url)
        monkeypatch.setenv("LONGTALK_KEY", (await replicas[0].ok("POST", "/admin/keys", {"tenant": "shop"}))["key"])
        server = Server(uvicorn.Config(runpy.run_path(SERVER)["app"], log_config=None, ws="none"))
        serving = asyncio.create_task(server.serve([listener]))
        yield origin, nginx
        server.should_exit = True
        await serving


async def test_a_visitor_chats_reloads_stops_and_regenerates(browser, site, model):
    (origin, nginx), errors = site, []
    async with await browser.new_context() as visitor, await browser.new_context() as stranger:
        page = await visitor.new_page()
        page.on("pageerror", errors.append)
        await page.goto(origin)
        log, chats = page.get_by_role("log").locator("p"), page.get_by_role("listitem").get_by_role("link")
        regenerate = page.get_by_role("button", name="Regenerate")

        async def say(text):
            await page.get_by_label("Message", exact=True).fill(text)
            await page.keyboard.press("Enter")

        gate, question = held_reply(model), "Count <b>to six</b>."
        await say(question)
        await expect(log).to_have_text([question, SO_FAR])
        for _ in range(2):
            await page.reload()
            await expect(log).to_have_text([question, SO_FAR])
        nginx.stop()
        await asyncio.to_thread(nginx.start)
        gate.set()
        await expect(regenerate).to_be_visible()
        await expect(log).to_have_text([question, WORDS])
        assert len(model.requests) == 1

        held_reply(model)
        await say("Again.")
        await expect(log.last).to_have_text(SO_FAR)
        await page.get_by_role("button", name="Stop").click()
        await expect(log.last).to_have_class("assistant incomplete")

        model.say(Failure(400, "Not today."), "A second try.")
        await regenerate.click()
        await expect(page.get_by_role("alert")).to_contain_text("Not today.")
        await regenerate.click()
        await expect(log).to_have_text([question, WORDS, "Again.", "A second try."])
        await expect(regenerate).to_be_visible()

        await page.get_by_role("link", name="New chat").click()
        await expect(log).to_have_count(0)
        await say("Another matter.")
        await expect(regenerate).to_be_visible()
        await expect(chats).to_have_text(["Another matter.", question])
        await chats.last.click()
        await expect(log).to_have_count(4)

        other = await stranger.new_page()
        await other.goto(page.url)
        await expect(other.get_by_role("alert")).not_to_be_empty()
        await expect(other.get_by_role("listitem")).to_have_count(0)
    assert not errors
