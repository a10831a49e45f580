import os

import pytest

from service.conversation.settings import Settings
from service.providers.models import Models
from tests.support.model import ScriptedModel


@pytest.fixture(autouse=True)
def _no_ambient_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "LONGTALK_")):
            monkeypatch.delenv(name)


@pytest.fixture
async def provider():
    async with ScriptedModel() as scripted:
        yield scripted


@pytest.fixture
async def connect(provider):
    """Makes Models for some settings. The scripted provider is the default one, unless they say otherwise."""
    made = []

    def connect(**settings):
        made.append(Models(Settings(**{"openai_base_url": provider.url} | settings)))
        return made[-1]

    yield connect
    for models in made:
        await models.aclose()


@pytest.fixture
async def chat(connect):
    return await connect().get("gpt-4o-mini")
