"""Write a store with every kind of record on both databases, and what the API read from it.

Run `python -m tests.stored.make` once for each release that changes the schema. It never overwrites.
"""

import asyncio
import gzip
import json
import sqlite3
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path

from alembic.script import ScriptDirectory
from sqlalchemy import func, insert, select

from service.cache.tables import claims
from service.conversation.settings import Settings
from service.storage.migrate import alembic_config
from service.storage.schema import metadata
from service.summaries.drafts import Drafts
from tests.support.model import MODEL, Answer, ScriptedModel, tool_call
from tests.support.servers import Postgres, program
from tests.support.service import ADMIN_KEY, eventually, running

DECADE_HOURS = 87_600
LASTING = {"idempotency_hours": DECADE_HOURS, "cache_ttl_hours": DECADE_HOURS, "cache_audit_share": 1}
DEFAULTS = {"context": {"max_history_tokens": 8000}}
"""Fixed, so that a new default does not change what a stored session reads as."""
EMBEDDER = "openai:bag-of-words"
REPLAYED = {"content": "Asked once."}, {"idempotency-key": "once"}


async def row_counts(api):
    counting = {table.name: select(func.count()).select_from(table) for table in metadata.sorted_tables}
    return {name: (await api.services.database.execute(query))[0][0] for name, query in counting.items()}


async def fill(api, model):
    worker = api.services.worker
    key = await api.ok("POST", "/admin/keys", {"tenant": "shop", "requests_per_minute": 600, "tokens_per_day": 10**9})
    await api.ok("DELETE", f"/admin/keys/{(await api.ok('POST', '/admin/keys', {}))['id']}")

    context = {"max_prompt_tokens": 900, "pin_keywords": ["allergy"]}
    main = await api.session(system="Be brief. \x00", user="用户", metadata={"a": [1, None]}, context=context)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}
    early = await api.append(
        main,
        *("My order number is 48213.", "Noted.", "请用表格回答", "好的。", "I have a nut allergy.", "To be erased."),
        {"role": "user", "name": "buyer", "content": [{"type": "text", "text": "😀"}, image]},
        {"role": "assistant", "content": "Cut o", "status": "incomplete", "created_at": "2024-03-01T00:00:00Z"},
        *(f"Line {place} about tea, trains and the weather." for place in range(150)),
    )
    await api.ok("PATCH", f"/v1/sessions/{main}/messages/{early[1]['id']}", {"pinned": True})
    await api.ok("DELETE", f"/v1/sessions/{main}/messages/{early[5]['id']}")
    model.say(Answer(tool_calls=[tool_call("track")], extra={"reasoning_content": "Look it up."}))
    await api.turn(main, "Where is it?")
    await api.turn(main, messages=[{"role": "tool", "tool_call_id": "call_1", "content": "Shipped."}])
    await api.ok("POST", f"/v1/sessions/{main}/turns", REPLAYED[0], headers=REPLAYED[1])
    await worker.drain()
    await api.ok("PUT", f"/admin/sessions/{main}/summary", {"text": "Corrected by hand."})
    fork = (await api.ok("POST", f"/v1/sessions/{main}/fork", {"through_seq": 4}))["id"]
    await api.append(fork, "Said in a fork.", "And shared with another.")
    await api.ok("POST", f"/v1/sessions/{fork}/fork", {})

    tombstone = await api.session()
    await api.append(tombstone, "Shared with a fork.", "Yes.")
    await api.ok("POST", f"/v1/sessions/{tombstone}/fork", {})
    await api.ok("DELETE", f"/v1/sessions/{tombstone}")

    for place, question in enumerate(
        ["How do I reset my password?", "how i do reset my password", "how can i reset my password"]
    ):
        await api.turn(await api.session(cache={"mode": "semantic", "scope": "tenant"}), question)
        if place < 2:
            await worker.drain()
    await api.services.database.execute(insert(claims).values(key="in flight", until=0))

    await api.ok("POST", "/v1/chat/completions", {"messages": [{"role": "user", "content": "Resent history."}]})
    item = {"id": "msg_own", "role": "user", "content": "An item."}
    conversation = await api.ok("POST", "/v1/conversations", {"items": [item]})
    response = await api.ok("POST", "/v1/responses", {"input": "Hello.", "instructions": "Be kind."})

    await api.ok(
        "POST", "/v1/responses", {"input": [{"type": "item_reference", "id": response["output"][0]["id"]}, item]}
    )
    background = await api.ok("POST", "/v1/responses", {"input": "Take your time.", "background": True})

    async def completed():
        return (await api.ok("GET", f"/v1/responses/{background['id']}"))["status"] == "completed"

    await eventually(completed)

    returning = await api.session(user="ann", title="Tea", external_id="T-1", context={"recall_scope": "user"})
    await api.turn(returning, messages=[{"role": "user", "content": "I live in Leeds.", "metadata": {"liked": True}}])
    await api.ok("POST", "/v1/users/ann/profile", {"text": "Prefers green tea."})
    await api.ok("POST", "/v1/users/ann/tokens", {})
    await Drafts(api.services.database, await api.services.sessions.get(None, returning), "summary").save("given", "A")

    paths = [
        "/v1/users/ann/profile",
        "/admin/keys",
        "/admin/sessions",
        "/admin/summaries",
        "/admin/usage",
        "/admin/cache",
        "/admin/jobs",
    ]
    paths += [f"/v1/conversations/{conversation['id']}/items", f"/v1/responses/{response['id']}"]
    for session in (await api.ok("GET", "/admin/sessions"))["data"]:
        paths.append(f"/v1/sessions/{session['id']}/messages?limit=1000")
        paths += [f"/admin/sessions/{session['id']}/{part}" for part in ("summaries", "turns")]
    counts = await row_counts(api)
    del counts["write_probes"]  # Its rows never outlive their transaction.
    assert all(counts.values()), f"Add a record of each kind: {counts}"
    reads = {path: await api.ok("GET", path) for path in paths}
    return {"key": key["key"], "session": main, "rows": counts, "reads": reads}


async def filled(**store):
    async with ScriptedModel() as model:
        provider = {"openai_base_url": model.url, "model": MODEL, "embedder": EMBEDDER, "defaults": DEFAULTS}
        async with running(Settings(**store, **provider, **LASTING, admin_key=ADMIN_KEY), worker=False) as api:
            return await fill(api, model)


def keep(path, dump, expected):
    path.write_bytes(gzip.compress(json.dumps({"dump": dump, **expected}).encode(), mtime=0))


def main():
    folder = Path(__file__).with_name(ScriptDirectory.from_config(alembic_config()).get_current_head())
    folder.mkdir()
    with tempfile.TemporaryDirectory() as data:
        expected = asyncio.run(filled(data_dir=data))
        with closing(sqlite3.connect(f"{data}/longtalk.db")) as database:
            keep(folder / "embedded.json.gz", "\n".join(database.iterdump()), expected)
    with Postgres() as postgres:
        expected = asyncio.run(filled(database_url=postgres.url()))
        dump = subprocess.check_output([program("pg_dump"), "--inserts", "--no-owner", postgres.url()], text=True)
        statements = [line for line in dump.splitlines() if not line.startswith(("\\", "--"))]
        keep(folder / "postgres.json.gz", "\n".join(statements), expected)


if __name__ == "__main__":
    main()
