"""One Chromium for all of these tests. It belongs to one event loop, so the service and its model run there too."""

import os
import shutil

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect

from tests.support.model import ScriptedModel
from tests.support.service import running

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
NAMES = ("chromium", "chromium-browser", "google-chrome")

expect.set_options(timeout=20_000)


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def browser():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    if not path:
        pytest.fail("The console's tests need Chromium: put `chromium` on PATH, or its path in CHROMIUM.")
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest_asyncio.fixture(loop_scope="session")
async def model():
    async with ScriptedModel() as scripted:
        yield scripted


@pytest_asyncio.fixture(loop_scope="session")
async def api(settings_for):
    async with running(settings_for()) as client:
        yield client


@pytest_asyncio.fixture(loop_scope="session")
async def visit(browser, api):
    """Opens an address of the console. Any script error, policy violation or request elsewhere fails the test."""
    faults, contexts = [], []

    async def open_page(address="", *, signed_in=True, **options):
        context = await browser.new_context(**{"locale": "en-US"} | options)
        contexts.append(context)
        if signed_in:
            await context.add_init_script(f"sessionStorage.setItem('longtalk.key', '{api.key}')")
        page = await context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(api.url) or faults.append(request.url))
        await page.goto(f"{api.url}/console/#/{address}")
        return page

    yield open_page
    for context in contexts:
        await context.close()
    assert not faults
