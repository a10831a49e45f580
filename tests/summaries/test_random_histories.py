"""Seeded runs of folds, corrections, rebuilds, forks and erasures, with a model that keeps every fact that it reads."""

import random
from itertools import count, pairwise

import pytest
from sqlalchemy import select

from service.storage.schema import summary_chapters
from tests.summaries.chats import FACT, ROOMY, TIGHT, erase, given, ranges, work

FILLER = "Tell me more about hotels near the station, the trains that stop there, and the weather in spring. " * 6


@pytest.mark.on("embedded")
@pytest.mark.parametrize(("seed", "context"), [(1, ROOMY), (2, TIGHT)])
async def test_a_summary_holds_the_facts_that_are_left_and_none_that_was_erased(api, model, seed, context):
    def keep_all(body):
        facts = " ".join(dict.fromkeys(FACT.findall(given(body))))
        return f"Hotels, trains. {facts}." + " Hotels." * (50 if context is ROOMY else 0)

    model.summarise, chance, numbers = keep_all, random.Random(seed), count()
    sessions, erased = [await api.session(context=context)], set()
    for step in ["grow"] * 4 + chance.choices(["grow", "erase", "correct", "rebuild", "fork"], [4, 4, 2, 1, 1], k=24):
        session = chance.choice(sessions)
        path, summary = f"/admin/sessions/{session}/summary", await api.summary(session)
        facts = [each for each in await api.messages(session) if FACT.search(each["content"])]
        if step == "grow":
            await api.append(session, f"Note fact{next(numbers)}x.", *[FILLER] * 15)
        elif step == "erase" and facts:
            doomed = chance.choice(facts)
            await erase(api, session, doomed["seq"])
            erased.update(FACT.findall(doomed["content"]))
        elif step == "correct" and summary["text"]:
            text = chance.choice(summary["chapters"])["text"]
            by_hand = "Checked. " + " ".join(f"{fact}." for fact in FACT.findall(text))
            await api.ok("PUT", path, {"text": summary["text"].replace(text, by_hand, 1)})
        elif step == "rebuild":
            await api.ok("POST", f"{path}/rebuild")
        elif step == "fork":
            sessions.append((await api.ok("POST", f"/v1/sessions/{session}/fork", {}))["id"])
        stored = await api.services.database.execute(select(summary_chapters.c.text))
        assert erased.isdisjoint(FACT.findall(str(stored)))

        await work(api)
        summary = await api.summary(session)
        covered = [each for each in await api.messages(session) if each["seq"] <= summary["through_seq"]]
        assert set(FACT.findall(str(covered))) <= set(FACT.findall(summary["text"] or ""))
        assert all(earlier[1] <= later[0] for earlier, later in pairwise(ranges(summary)))
        assert (summary["pending"], summary["covered_tokens"]) == (False, sum(each["tokens"] for each in covered))
