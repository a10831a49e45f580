import pytest

from service.conversation.settings import Settings
from service.providers.models import Models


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
