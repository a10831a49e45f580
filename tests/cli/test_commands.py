import asyncio
import json
import os
import signal
import subprocess
import sys

import pytest

from tests.cli.commands import Longtalk, refusing_port
from tests.support.model import Answer, Failure
from tests.support.service import Client, eventually
from tests.transcripts.files import SAMPLES

HELP_EVERYWHERE = """
import sys, typer
from service.cli.main import app

def visit(command, path):
    app([*path, "--help"], standalone_mode=False)
    for name, child in getattr(command, "commands", {}).items():
        visit(child, [*path, name])

visit(typer.main.get_command(app), [])
print(*{name.partition(".")[0] for name in sys.modules}, file=sys.stderr)
"""
# Typer brings pydantic itself.
HEAVY = {"asyncio", "fastapi", "httpx2", "numpy", "openai", "redis", "rich", "sqlalchemy", "tiktoken"}


def test_no_help_page_imports_anything_heavy():
    ran = subprocess.run([sys.executable, "-c", HELP_EVERYWHERE], capture_output=True, text=True, check=True)
    assert "keys create" in ran.stdout
    assert not HEAVY & set(ran.stderr.split())


@pytest.mark.on("embedded")
async def test_keys(api):
    longtalk = Longtalk.through(api)
    [key] = (await longtalk("keys", "create", "--tenant", "shop", "--name", "[red]web", "--tokens-per-day", 9)).lines
    [listed] = json.loads((await longtalk("keys", "list", "--json")).out)
    _, row = (await longtalk("keys", "list")).lines
    assert row.split()[:5] == [listed["id"], "shop", "[red]web", "-", "9"]
    async with Client(api.url, key) as shop:
        await shop.session()
        assert key not in (await longtalk("keys", "revoke", key)).complaint
        assert (await longtalk("keys", "revoke", listed["id"])).code == 0
        assert (await shop.get("/v1/sessions")).status_code == 401


async def test_with_a_store_named_commands_need_no_server_and_no_key(store, model, start):
    longtalk = Longtalk.beside(store, model)
    [key] = (await longtalk("keys", "create", "shop")).lines
    ran = await Longtalk.beside(store, model, LONGTALK_KEY=key)("import", SAMPLES / "messages.json")
    assert "Working on" in ran.err
    [exported] = (await longtalk("export", "--tenant", "shop")).lines
    async with Client((await start()).url, key) as shop:
        assert len(await shop.messages(*ran.lines)) == len(json.loads(exported)["messages"]) == 4


@pytest.mark.on("embedded")
async def test_mistakes_are_explained(api, model, tmp_path):
    sample, unused = SAMPLES / "table.csv", tmp_path / "unused"
    with refusing_port() as held:
        port = held.getsockname()[1]
        down = Longtalk.through(api, LONGTALK_URL=f"http://127.0.0.1:{port}", LONGTALK_DATA_DIR=unused)
        for command in (["chat"], ["export"], ["import", sample], ["keys", "list"]):
            assert "longtalk serve" in (await down(*command)).complaint
        no_database = Longtalk(LONGTALK_DATABASE_URL=f"postgresql://me:secret@127.0.0.1:{port}/x", LONGTALK_KEY="k")
        assert "LONGTALK_DATABASE_URL" in (await no_database("export")).complaint
    assert not unused.exists()

    (tmp_path / "bad.csv").write_text("role,content\nuser,hi\nwizard,hi\n")
    (tmp_path / "longtalk.db").write_text("This is no database." * 99)
    longtalk = Longtalk.through(api)
    for command, arguments, complaint in [
        (Longtalk.through(api, LONGTALK_KEY="wrong"), ["import", sample], "came from LONGTALK_KEY"),
        (Longtalk.through(api, LONGTALK_KEY="钥匙"), ["export"], "characters"),
        (Longtalk(LONGTALK_URL=api.url, LONGTALK_DATA_DIR=unused), ["export"], "Set LONGTALK_KEY"),
        (Longtalk.through(api, LONGTALK_URL="localhost"), ["export"], "LONGTALK_URL must be"),
        (Longtalk.through(api, LONGTALK_URL=model.url), ["keys", "list"], "not as Longtalk does"),
        (Longtalk(LONGTALK_DATA_DIR=tmp_path), ["keys", "list"], "Cannot use the database"),
        (longtalk, ["import", tmp_path / "missing.json"], "missing.json: No such file"),
        (longtalk, ["import", tmp_path / "bad.csv"], "bad.csv: line 3: 'wizard' is no role"),
        (longtalk, ["import", sample, "--timezone", "Mars"], "no time zone"),
        (longtalk, ["import", sample, "--encoding", "rot13"], "no encoding"),
        (longtalk, ["export", "-o", unused / "out.csv"], "no folder"),
        (longtalk, ["chat", "sess_1"], "no session"),
        (longtalk, ["keys", "create", "a b"], "`tenant`"),
    ]:
        assert complaint in (await command(*arguments)).complaint
    assert (await api.ok("GET", "/admin/sessions"))["data"] == []


@pytest.mark.on("embedded")
async def test_chat_streams_meters_and_keeps_text_as_text(api, model):
    longtalk = Longtalk.through(api)
    model.say("[bold]Hi[/bold] \x1b[2J\x9b 好", "Two.")
    ran = await longtalk(
        "chat", "--budget", 500, typed="Hello\\\nthere\n//etc\n/context\n/summary\n/history\n/quit\nNo"
    )
    assert ran.lines[:2] == ["[bold]Hi[/bold] \\u001b[2J\\u009b 好", "Two."]
    assert not {"\x1b", "\x9b"} & set(ran.out)
    assert {"Messages verbatim: 1-3", "There is no summary yet.", "3 user> /etc"} <= set(ran.lines)
    session = ran.err.split()[-1]
    assert ran.err.count(" of 500 tokens, reply ") == 2
    assert (await api.messages(session))[0]["content"] == "Hello\nthere"

    await api.ok("PUT", f"/admin/sessions/{session}/summary", {"text": "They said hello."})
    model.say(Answer("One two three", cut_after=2), Failure(401))
    ran = await longtalk("chat", session, typed="/summary\nMore\nNever sent")
    assert ran.out.startswith("They said hello.")
    assert "not stored" in ran.complaint
    assert "OPENAI_API_KEY" in (await longtalk("chat", session, typed="More")).complaint
    assert len(await api.messages(session)) == 4


@pytest.mark.on("embedded")
async def test_pipes_and_ctrl_c(api, model):
    longtalk = Longtalk.through(api)
    piped = await longtalk.spawn("import", "-")
    out, _ = await piped.communicate((SAMPLES / "sharegpt.json").read_bytes())
    assert len(out.split()) == 2

    reading, writing = os.pipe()
    os.close(reading)
    unread = await longtalk.spawn("export", stdout=writing)
    os.close(writing)
    assert (await unread.communicate())[1] == b""

    model.say(Answer("One two three", hold_after=1))
    chat = await longtalk.spawn("chat")
    chat.stdin.write(b"Hello\n")
    assert await asyncio.wait_for(chat.stdout.readexactly(3), 40) == b"One"
    chat.send_signal(signal.SIGINT)
    assert b"Traceback" not in (await chat.communicate())[1]
    assert chat.returncode == 130
    await eventually(lambda: model.disconnects)
