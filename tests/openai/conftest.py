import pytest

from tests.openai.talk import client_of


@pytest.fixture
async def client(api):
    async with client_of(api) as made:
        yield made
