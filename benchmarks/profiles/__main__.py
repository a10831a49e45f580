"""What a returning user's prompt holds under `recall_scope: "user"`, and what a turn costs as their sessions grow.

FILE is a file for `longtalk eval recall`. `changed-facts.jsonl` is model-written.
"""

import argparse
import asyncio
import json
import time
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from statistics import median

from service.app import open_services
from service.conversation.messages import NewMessage, text_of
from service.conversation.options import Options
from service.conversation.sessions import DEFAULT_TENANT, Session, new_id, now
from service.conversation.settings import Settings
from service.evaluation.harness import Harness, open_harness
from service.evaluation.recall import read_conversations
from service.profiles.entries import Entry
from service.profiles.store import insert_entries, replace_entry

MODEL = "gpt-4o"
SESSION_MESSAGES = 20
FACTS_A_USER = 8
SESSIONS_APART = 5


def said(role: str, text: str, days_ago: float = 0) -> NewMessage:
    return NewMessage({"role": role, "content": text}, now() - timedelta(days=days_ago))


async def visit(harness: Harness, user: str, budget: int, messages: Sequence[NewMessage] = ()) -> Session:
    context = {"recall_scope": "user", "max_prompt_tokens": budget}
    return await harness.append(
        await harness.session(Options.model_validate({"context": context}), user=user), messages
    )


async def prompt_text(harness: Harness, user: str, budget: int, request: str) -> str:
    prompt = await harness.prompt(await visit(harness, user, budget), request)
    return "\n".join(map(text_of, prompt.messages))


async def evidence(harness: Harness, files: Sequence[Path], budget: int) -> None:
    """Each conversation as sessions of 20 messages, and each question in a new session. No model writes a profile.

    The questions are asked again with the profile filled with junk, as the weakest model could leave it.
    """
    scored: dict[str, list[bool]] = {"no profile": [], "junk profile": []}
    for number, conversation in enumerate(each for file in files for each in read_conversations(file)):
        user, messages = f"user-{number}", [each.to_new() for each in conversation.messages]
        for start in range(0, len(messages), SESSION_MESSAGES):
            await visit(harness, user, budget, messages[start : start + SESSION_MESSAGES])
        for results in scored.values():
            for question in conversation.questions:
                text = await prompt_text(harness, user, budget, question.question)
                results.append(all(each in text for each in question.evidence))
            junk = [Entry(new_id("entry"), f"Could you make reply {n} shorter?", "other", now()) for n in range(100)]
            await harness.services.database.write(*insert_entries(DEFAULT_TENANT, user, junk))
    for name, results in scored.items():
        print(
            f"{name}: {sum(results) / len(results):.3f} of {len(results)} questions have their evidence in the prompt"
        )


async def changes(harness: Harness, files: Sequence[Path], budget: int) -> None:
    """Each fact changes five sessions after it was stated. The first FILE is the English talk between, the second the
    Chinese. With `profile`, the entries are stored as a model that is always right would choose them."""
    facts = [json.loads(line) for line in Path(__file__).with_name("changed-facts.jsonl").read_text().splitlines()]
    for has_profile in (False, True):
        counts: Counter[str] = Counter()
        for language, file in zip(("en", "zh"), files, strict=True):
            own = [each for each in facts if each["language"] == language]
            for first, talk in zip(range(0, len(own), FACTS_A_USER), read_conversations(file), strict=False):
                user, some = f"{language}-{first}-{has_profile}", own[first : first + FACTS_A_USER]
                await _live_through(harness, user, budget, some, [each.to_new() for each in talk.messages], has_profile)
                for fact in some:
                    text = await prompt_text(harness, user, budget, fact["request"])
                    counts[f"newer ({language})"] += fact["new"] in text
                    counts[f"older alone ({language})"] += fact["old"] in text and fact["new"] not in text
        print("profile:" if has_profile else "no model:", dict(counts), f"of {len(facts) // 2} in each language")


async def _live_through(
    harness: Harness, user: str, budget: int, facts: list[dict[str, str]], talk: list[NewMessage], has_profile: bool
) -> None:
    sessions, stated = len(facts) + SESSIONS_APART + 3, {}
    for number in range(sessions):
        days_ago = 7 * (sessions - number)
        places = range(number * SESSION_MESSAGES, (number + 1) * SESSION_MESSAGES)
        messages = [
            said(each.body["role"], text_of(each.body), days_ago) for each in (talk[n % len(talk)] for n in places)
        ]
        told = [
            (facts[n], age) for n, age in ((number, "old"), (number - SESSIONS_APART, "new")) if 0 <= n < len(facts)
        ]
        for fact, age in told:
            messages += [said("user", fact[age], days_ago), said("assistant", "OK.", days_ago)]
        session = await visit(harness, user, budget, messages)
        for place, (fact, age) in enumerate(told if has_profile else ()):
            seq = SESSION_MESSAGES + 1 + 2 * place
            entry = Entry(
                new_id("entry"), fact[age], fact["topic"], now() - timedelta(days_ago), False, session.id, seq
            )  # type: ignore[arg-type]
            old = stated.setdefault(fact["old"], entry.id)
            replacing = [replace_entry(DEFAULT_TENANT, user, old, entry.id)] if age == "new" else []
            inserts = insert_entries(DEFAULT_TENANT, user, [entry], [entry.id] if replacing else [])
            await harness.services.database.write(*inserts, *replacing)


async def cost(harness: Harness, files: Sequence[Path], budget: int) -> None:
    """The CPU of composing and storing a turn, for a user with 20 sessions of 20 messages and for one with 2,000."""
    talk = [
        each.to_new() for file in files for conversation in read_conversations(file) for each in conversation.messages
    ]
    asked = [text_of(each.body)[:300] for each in talk if each.body["role"] == "user"]
    for count in (20, 2000):
        user = f"user-{count}"
        for number in range(count):
            start = number * SESSION_MESSAGES % (len(talk) - SESSION_MESSAGES)
            await visit(harness, user, budget, talk[start : start + SESSION_MESSAGES])
        await harness.services.profiles.progress.enqueue_quiet()
        await harness.services.worker.drain()
        times: dict[bool, list[float]] = {True: [], False: []}
        for number in range(8):
            session = await visit(harness, user, budget)
            for turn in range(8):
                began, text = time.process_time(), asked[8 * number + turn]
                await harness.prompt(await harness.services.sessions.get(None, session.id), text)
                await harness.services.turns.append(
                    session.tenant, session.id, [said("user", text), said("assistant", "OK.")]
                )
                times[turn == 0].append(1000 * (time.process_time() - began))
        cold, *first = times[True]
        print(
            f"{count} sessions, ms: cold {cold:.0f}, first turn {median(first):.1f}, later {median(times[False]):.1f}"
        )


async def main() -> None:
    parts = {each.__name__: each for each in (evidence, changes, cost)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--budget", type=int, default=8000, help="max_prompt_tokens")
    arguments = parser.parse_args()
    async with open_harness(Settings(profile_quiet_seconds=0), open_services, MODEL) as harness:
        await parts[arguments.part](harness, arguments.files, arguments.budget)


if __name__ == "__main__":
    asyncio.run(main())
