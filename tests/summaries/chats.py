"""Chats with numbered facts, and a scripted summary model that keeps the facts that it is shown."""

import re

from sqlalchemy import update

from service.storage.schema import jobs

FACT = re.compile(r"fact\d+x")
ROOMY = {"strategy": "summary", "max_history_tokens": 2400}
"""Its summary has several chapters."""
TIGHT = {"strategy": "summary", "max_history_tokens": 600}
"""Its summary is one chapter."""


def exchanges(start, count):
    filler = "Tell me more about hotels near the station, the trains that stop there, and the weather in spring."
    return [line for n in range(start, start + count) for line in (f"Note fact{n}x. {filler}", f"Noted. {filler}")]


def given(body):
    return body["messages"][-1]["content"]


def keep_facts(body):
    """The first and last few, so that it fits any length."""
    facts = list(dict.fromkeys(FACT.findall(given(body))))
    return f"Hotels and trains, order 48213: {' '.join(dict.fromkeys(facts[:4] + facts[-4:]))}."


def fill_length(body):
    return keep_facts(body) + " Hotels." * (int(re.search(r"at most (\d+) tokens", given(body))[1]) // 3)


async def work(api, tries=1):
    """Run the jobs that many times, without waiting out their backoff."""
    for _ in range(tries):
        await api.services.database.execute(update(jobs).values(due_at=0))
        await api.services.worker.drain()


async def grown(api, session, folds, start=0):
    """The summary after that many batches of 60 exchanges."""
    for fold in range(start, start + folds):
        await api.append(session, *exchanges(60 * fold, 60))
        await work(api)
    return await api.summary(session)


async def erase(api, session, seq):
    [message] = [each for each in await api.messages(session) if each["seq"] == seq]
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{message['id']}")


def ranges(summary):
    return [(each["after_seq"], each["through_seq"]) for each in summary["chapters"]]
