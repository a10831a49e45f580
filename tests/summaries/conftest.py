import pytest

from tests.summaries.chats import keep_facts


@pytest.fixture
async def api(start, model):
    """With no worker: a test runs the jobs when it wants them."""
    model.summarise = keep_facts
    return await start(worker=False)
