import csv
import io
import json

import pytest

from tests.cli.commands import Longtalk
from tests.support.model import tool_call
from tests.transcripts.files import SAID, SAMPLES

FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\r=1", " =1", "'=kept", "''", "＝1"]
AWKWARD = [
    {"role": "system", "content": "A system message in the log."},
    {"role": "user", "content": "Always answer as a table.", "name": "=lin", "created_at": "2020-01-02T03:04:05.678Z"},
    {"role": "assistant", "content": None, "tool_calls": [tool_call("track") | {"extra_content": {"a": 1}}]},
    {"role": "tool", "tool_call_id": "call_1", "content": 'nul \0, "quote"\r\n\u2028 好😀 '},
    {"role": "assistant", "content": "Cut sho", "status": "incomplete", "reasoning_content": "Hm."},
    {"role": "user", "content": [{"type": "text", "text": "See"}, {"type": "image_url", "image_url": {"url": "x:y"}}]},
    {"role": "assistant", "tool_calls": [tool_call("look", id="call_2")]},
    {"role": "user", "content": "To be erased."},
    {"role": "user", "content": "", "name": " padded "},
    *({"role": "user", "content": text} for text in FORMULAS),
]


def without(view, *keys):
    return {key: value for key, value in view.items() if key not in keys}


async def everything(api, session_id):
    session = await api.ok("GET", f"/v1/sessions/{session_id}")
    summary = await api.summary(session_id)
    return {
        "session": without(session, "id", "updated_at"),
        "messages": [without(message, "id") for message in await api.messages(session_id)],
        "summary": without(summary, "id", "pending"),
        "pins": (await api.services.sessions.get(None, session_id)).pins,
        "prompt": (await api.context(session_id, "And now?"))["messages"],
    }


async def test_export_then_import_loses_nothing(start, tmp_path):
    api = await start(worker=False)
    settings = {"context": {"max_prompt_tokens": 900}, "cache": {"mode": "exact"}, "early_stop": {"preset": "chat"}}
    full = await api.session(system="=Be brief.", user="u-1", metadata={"a": ["\0"]}, model="gpt-4o", **settings)
    stored = await api.append(full, *AWKWARD, "The last, erased too.")
    for erased in (stored[7], stored[-1]):
        await api.ok("DELETE", f"/v1/sessions/{full}/messages/{erased['id']}")
    await api.ok("PATCH", f"/v1/sessions/{full}/messages/{stored[10]['id']}", {"pinned": True})
    await api.ok("PUT", f"/admin/sessions/{full}/summary", {"text": "-So far.", "through_seq": 5})
    originals = [await everything(api, each) for each in (full, await api.session())]
    assert [pin.reason for pin in originals[0]["pins"]] == ["preference", "manual"]

    longtalk, files = Longtalk.through(api), [tmp_path / f"all.{suffix}" for suffix in ("jsonl", "json", "csv")]
    for file in files:
        assert (await longtalk("export", "-o", file)).lines == []
    for file in files:
        assert [await everything(api, each) for each in (await longtalk("import", file)).lines] == originals

    cells = [cell for row in csv.reader(io.StringIO(files[2].read_bytes().decode(), newline="")) for cell in row]
    assert "'=1+1" in cells
    assert not [cell for cell in cells if cell.lstrip(" ").startswith(tuple("=+-@\t\r＝"))]


@pytest.mark.on("embedded")
async def test_forks_filters_and_other_products_formats(api, tmp_path):
    longtalk = Longtalk.through(api)
    [session] = (await longtalk("import", SAMPLES / "messages.json", "--user", "u-1")).lines
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork", {"through_seq": 2}))["id"]
    await api.session(user="u-2")

    exported = [json.loads(line) for line in (await longtalk("export", "--user", "u-1")).lines]
    assert [(each["id"], len(each["messages"])) for each in exported] == [(session, 4), (fork, 2)]
    [line] = (await longtalk("export", session, "--format", "openai")).lines
    assert json.loads(line) == {"messages": json.loads((SAMPLES / "messages.json").read_bytes())}

    await longtalk("export", session, "--format", "sharegpt", "-o", tmp_path / "shared")
    [copy] = (await longtalk("import", tmp_path / "shared")).lines
    assert [(each["role"], each["content"]) for each in await api.messages(copy)] == SAID

    async with await api.for_tenant("shop") as shop:
        other = Longtalk.through(api, LONGTALK_KEY=shop.key)
        assert (await other("export")).lines == []
        assert "no session" in (await other("export", session, "-o", tmp_path / "shared")).complaint
    assert json.loads((tmp_path / "shared").read_bytes())[0]["id"] == session
