import pytest

from tests.support.service import running

pytestmark = [pytest.mark.on("embedded"), pytest.mark.asyncio(loop_scope="session")]

TAKE_A_TURN = """async ([url, token]) => {
  const headers = { authorization: `Bearer ${token}`, "content-type": "application/json", "idempotency-key": "1" };
  const post = (path, body) => fetch(url + path, { method: "POST", headers, body: JSON.stringify(body) });
  const { id } = await (await post("/v1/sessions", {})).json();
  const reply = await post(`/v1/sessions/${id}/turns`, { content: "Hello", stream: true });
  return [await reply.text(), reply.headers.get("x-request-id")];
}"""


async def test_a_page_of_a_listed_origin_takes_a_turn_with_a_token(browser, api, settings_for):
    async with running(settings_for(cors_origins=[api.url])) as other, await browser.new_context() as context:
        token = (await other.ok("POST", "/v1/users/ada/tokens"))["token"]
        page = await context.new_page()
        await page.goto(f"{api.url}/healthz")
        events, request_id = await page.evaluate(TAKE_A_TURN, [other.url, token])
        assert "event: done" in events and request_id

        await page.goto(f"{other.url}/healthz")
        with pytest.raises(Exception, match="Failed to fetch"):
            await page.evaluate(TAKE_A_TURN, [api.url, token])
