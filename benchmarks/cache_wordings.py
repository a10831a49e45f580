"""Replay a file of labelled questions through the semantic cache, under several ways of wording the answers.

The data file is that of `longtalk eval cache`, and LONGTALK_EMBEDDER must be set.
"""

import argparse
import asyncio
from pathlib import Path
from random import Random

from service.app import open_services
from service.conversation.settings import load_settings
from service.evaluation.cache import LabelledQuestion, Wording, embed_all, replay, scripted_answer, with_boilerplate
from service.evaluation.harness import open_harness
from service.evaluation.rows import read_rows

SYNONYMS = [
    group.split("/")
    for group in (
        *("card/plastic", "transfer/wire/remittance", "charge/fee/commission", "payment/purchase/spend"),
        *("cash/banknotes", "pending/waiting/unfinished", "declined/refused/rejected", "failed/unsuccessful"),
        *("verify/confirm/prove", "wrong/incorrect", "recognised/known/familiar", "exchange/conversion"),
        *("balance/total", "limits/caps", "support/coverage", "lost/missing", "refund/reimbursement"),
    )
]
VOCABULARY = ["".join(Random(seed).choices("bcfghjklmqrtvwz", k=6)) for seed in range(1500)]


def words_of(row: LabelledQuestion) -> list[str]:
    return row.intent.lower().split("_")


def quoting(row: LabelledQuestion, random: Random) -> str:
    return f"You asked: {row.question} {scripted_answer(row, random)} Your ticket is {random.randrange(10**6)}."


def with_synonyms(row: LabelledQuestion, random: Random) -> str:
    choices = (next((group for group in SYNONYMS if word in group), [word]) for word in words_of(row))
    return with_boilerplate(" ".join(map(random.choice, choices)), random)


def freely(row: LabelledQuestion, random: Random) -> str:
    """Two thirds of the intent's words and of six facts of its own, among six stray words."""
    facts = words_of(row) + Random(row.intent).sample(VOCABULARY[:500], 6)
    return with_boilerplate(
        " ".join([fact for fact in facts if random.random() < 2 / 3] + random.sample(VOCABULARY, 6)), random
    )


WORDINGS: dict[str, Wording] = {
    "framed": scripted_answer,
    "quoting": quoting,
    "synonyms": with_synonyms,
    "free": freely,
}


async def run(path: Path, names: list[str], shuffle: int | None, limit: int | None) -> None:
    settings, rows = load_settings(), list(read_rows(path, LabelledQuestion))
    if shuffle is not None:
        Random(shuffle).shuffle(rows)
    rows = rows[:limit]
    async with open_harness(settings, open_services, "gpt-4o-mini") as harness:
        embedder = await embed_all(harness.services.embedder, rows, lambda _: None)
        print("| wording | hits | wrong among hits | asked again |\n|---|---|---|---|")
        for name in names:
            score = await replay(harness, embedder, rows, settings.cache_margin, lambda _: None, WORDINGS[name])
            print(f"| {name} | {score.hit_share:.1%} | {score.wrong_share:.2%} | {score.asked_again} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--wording", choices=WORDINGS, action="append")
    parser.add_argument("--shuffle", type=int, metavar="SEED")
    parser.add_argument("--limit", type=int)
    arguments = parser.parse_args()
    asyncio.run(run(arguments.file, arguments.wording or list(WORDINGS), arguments.shuffle, arguments.limit))
