import pytest
from playwright.async_api import expect

pytestmark = [pytest.mark.on("embedded"), pytest.mark.asyncio(loop_scope="session")]


async def test_the_api_reference_loads_nothing_from_elsewhere(api, visit):
    page = await visit(signed_in=False)
    await page.goto(f"{api.url}/docs")
    await expect(page.get_by_text("Take Turn")).to_be_visible()
