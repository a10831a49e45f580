"""Dull conversations to hide facts in."""

import random

from service.conversation.messages import text_of

SMALL = {"max_prompt_tokens": 600}
_CHORES = ["printer", "invoice", "garden", "ladder", "window", "carpet", "bicycle", "kettle", "blanket", "curtain"]
_STATES = ["dusty", "heavy", "noisy", "broken", "shiny", "narrow", "damp", "loose", "faded", "stiff"]


def filler(count, seed=0):
    pick = random.Random(seed).choice
    return [
        f"The {pick(_CHORES)} looks {pick(_STATES)}, and the {pick(_CHORES)} feels {pick(_STATES)}."
        for _ in range(count)
    ]


def chinese_filler(count):
    pick = random.Random(0).choice
    return [
        f"{pick(['客厅', '厨房', '阳台'])}的{pick(['窗帘', '地毯', '椅子'])}有点{pick('旧脏湿')}了。"
        for _ in range(count)
    ]


def said(role, content, day, **more):
    return {"role": role, "content": content, "created_at": f"{day}T12:00:00Z", **more}


def recalled_text(answer):
    return "".join(text for text in map(text_of, answer["messages"]) if text.startswith("<recalled>"))


async def chat_with(api, *messages, before=40, after=80, **settings):
    """A settled session under a small budget, with `messages` long out of its window."""
    session = await api.session(**{"context": SMALL} | settings)
    await api.append(session, *filler(before), *messages, *filler(after, seed=1))
    await api.settled(session)
    return session


async def recalled(api, session, content, **body):
    return recalled_text(await api.context(session, content, **body))


async def quoted(api, session, content, **body):
    """The kept words and the recalled ones."""
    texts = map(text_of, (await api.context(session, content, **body))["messages"])
    return "".join(text for text in texts if text.startswith(("<earlier>", "<recalled>")))


async def search(api, query, **scope):
    return (await api.ok("POST", "/v1/search", {"query": query, **scope}))["data"]
