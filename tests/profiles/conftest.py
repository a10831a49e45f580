import re

import pytest
from sqlalchemy import update

from service.profiles.choosing import INSTRUCTIONS
from service.profiles.tables import progress
from tests.summaries.chats import work

TOPIC_BY_WORD = {"Street": "home", "allergic": "health", "Berlin": "home"}


def choose_by_words(body):
    """Chooses the sentences with a known word. A new home replaces every earlier one."""
    known, _, new = body["messages"][-1]["content"].partition("<new_sentences>")
    homes, lines = re.findall(r"(\d+)\. \[home", known), []
    for number, sentence in re.findall(r"^(\d+)\. (.*)", new, re.MULTILINE):
        if topic := next((topic for word, topic in TOPIC_BY_WORD.items() if word in sentence), None):
            lines.append(f"{number} {topic}" + (f" replaces {', '.join(homes)}" if topic == "home" and homes else ""))
            homes += [number] if topic == "home" else []
    return "\n".join(lines) or "none"


class Ada:
    """A user whose sessions have `recall_scope: "user"`. `choose` answers the profile's calls, and `asked` has them."""

    def __init__(self, api, model):
        self.api, self.asked, self.choose = api, [], choose_by_words
        model.respond = self._respond

    def _respond(self, body):
        if body["messages"][0]["content"] != INSTRUCTIONS:
            return "Okay."
        self.asked.append(body["messages"][-1]["content"])
        return self.choose(body)

    async def session(self, *lines, user="ada", **context):
        session = await self.api.session(user=user, context={"recall_scope": "user"} | context)
        if lines:
            await self.api.append(session, *lines)
        return session

    async def goes_quiet(self, tries=1):
        waiting = update(progress).where(progress.c.quiet_at.is_not(None))
        await self.api.services.database.execute(waiting.values(quiet_at=0))
        await self.api.services.profiles.progress.enqueue_quiet()
        await work(self.api, tries)

    async def says(self, *lines):
        session = await self.session(*lines)
        await self.goes_quiet()
        return session

    async def entries(self, **params):
        return (await self.api.ok("GET", "/v1/users/ada/profile", params=params))["data"]

    async def profile(self):
        return [each["text"] for each in await self.entries()]

    async def prompt(self, content="Hello.", **context):
        return await self.api.context(await self.session(**context), content)


@pytest.fixture
async def api(start):
    return await start(worker=False)


@pytest.fixture
def ada(api, model):
    return Ada(api, model)
