from functools import partial

import pytest

from service.conversation.settings import Settings
from service.providers.models import Models
from tests.support.hosted.claude import Claude
from tests.support.hosted.gpt import Gpt
from tests.support.hosted.stand_in import KEY


@pytest.fixture
def provider(model):
    """The scripted provider. In these tests, `model` is a Model."""
    return model


@pytest.fixture
async def connect(provider):
    """Makes Models for some settings. The scripted provider is the default one, unless they say otherwise."""
    made = []

    def connect(**settings):
        made.append(Models(Settings(**{"openai_base_url": provider.url, "upstream_retries": 0} | settings)))
        return made[-1]

    yield connect
    for models in made:
        await models.aclose()


@pytest.fixture
async def chat(connect):
    return await connect().get("gpt-4o-mini")


@pytest.fixture
async def claude():
    async with Claude() as stand_in:
        yield stand_in


@pytest.fixture
async def gpt():
    async with Gpt() as stand_in:
        yield stand_in


@pytest.fixture(params=["claude", "gpt"])
def hosted(request, claude, gpt):
    return {"claude": claude, "gpt": gpt}[request.param]


@pytest.fixture
def serve(start, claude, gpt, monkeypatch):
    """Starts a Longtalk that has both stand-ins beside the scripted provider. Settings default to the product's."""
    monkeypatch.setenv("HOSTED_KEY", KEY)
    providers = {
        each.kind: {"base_url": each.url, "kind": each.kind, "api_key_env": "HOSTED_KEY", "models": [models]}
        for each, models in ((claude, "claude-*"), (gpt, "gpt-6*"))
    }
    return partial(start, providers=providers, context_window=None)
