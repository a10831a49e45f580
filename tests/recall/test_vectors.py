"""Recall by meaning, with a scripted embedder behind HTTP."""

import asyncio
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
from sqlalchemy import select

from service.conversation.errors import Misconfigured
from service.conversation.settings import Settings
from service.providers.embedders import make_embedder
from service.recall.tables import segments
from service.storage.schema import usage
from tests.recall.chats import SMALL, chat_with, filler, recalled, search
from tests.support.model import Failure, bag_of_words
from tests.support.service import eventually

pytestmark = pytest.mark.usefixtures("no_kept_words")

FACT = ("Our spaniel answers to Biscuit.", "Sweet.")
PARAPHRASE = "What is my dog called?"


@pytest.fixture(autouse=True)
def synonyms(model):
    model.embed = lambda text: bag_of_words("pet" if "spaniel" in text or "dog" in text else text)


def embedded(model):
    return [text for request in model.embedding_requests for text in request["input"]]


async def test_a_paraphrase_is_recalled_and_a_cold_replica_embeds_only_the_query(start, model):
    api = await start(embedder="openai:small")
    session = await chat_with(api, *FACT)
    assert await recalled(await start(worker=False), session, PARAPHRASE) == ""
    model.embedding_requests.clear()
    cold = await start(worker=False, embedder="openai:small")
    assert FACT[0] in await recalled(cold, session, PARAPHRASE)
    assert await recalled(cold, session, "Thanks!") == ""
    assert embedded(model) == [PARAPHRASE]
    assert [each["content"] for each in await search(cold, "dog", session=session)] == [FACT[0]]
    booked = await api.services.database.execute(select(usage.c.model).where(usage.c.kind == "embedding"))
    assert {row.model for row in booked} == {"small"}


async def test_vectors_stay_with_their_messages_through_turns_forks_and_erasing(start, model):
    api = await start(embedder="openai:small")
    session = await api.session(user="ada", context=SMALL)
    blank = {"role": "assistant", "content": ""}
    for messages in (filler(3), [blank], [" ".join(filler(100))], FACT, *(filler(2, seed) for seed in range(10))):
        await api.append(session, *messages)
        await api.settled(session)
        await search(api, "dog", session=session)
    assert embedded(model).count(FACT[0]) == 1
    assert len(await api.services.database.execute(select(segments.c.kind))) == 4  # Two each of terms and vectors.
    fork = (await api.ok("POST", f"/v1/sessions/{session}/fork", {"through_seq": 7}))["id"]
    await api.append(fork, *filler(2), "A dog barked.")
    await api.settled(fork)
    assert [each["seq"] for each in await search(api, "dog", session=session)] == [6]
    assert {each["seq"] for each in await search(api, "spaniel", session=fork)} == {6, 10}
    assert {each["seq"] for each in await search(api, "dog", user="ada")} == {6, 10}
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{(await api.messages(session))[0]['id']}")
    await api.settled(session)
    assert [each["seq"] for each in await search(api, "dog", session=session)] == [6]


async def test_a_new_model_embeds_everything_again_in_the_background(start, model):
    first = await start(worker=False, embedder="openai:small")
    session = await first.session(context={"strategy": "window"})
    await first.append(session, *FACT, *filler(10))
    await first.services.memory.index(await first.services.sessions.get(None, session))
    await first.services.jobs.complete(await first.services.jobs.claim("default", 5))
    narrow = model.embed
    model.embed = lambda text: np.tile(narrow(text), 2)
    second = await start(embedder="openai:large")
    assert (await eventually(lambda: search(second, "dog", session=session)))[0]["content"] == FACT[0]
    assert [row.kind for row in await second.services.database.execute(select(segments.c.kind))] == [
        "vectors/2/openai:large"
    ]


@pytest.mark.on("embedded")
@pytest.mark.parametrize("fault", [lambda _: Failure(500), lambda _: asyncio.Event().wait()], ids=["down", "slow"])
async def test_keywords_serve_the_turn_when_the_embedder_does_not(start, model, fault):
    api = await start(embedder="openai:small", embedder_wait_seconds=0.2)
    session = await chat_with(api, *FACT)
    model.embed = fault
    assert FACT[0] in await recalled(api, session, "What does our spaniel answer to?")
    model.embedding_requests.clear()
    assert FACT[0] in await recalled(api, session, "Who is Biscuit?")
    assert not model.embedding_requests


@pytest.mark.on("embedded")
async def test_a_text_that_the_embedder_refuses_does_not_hold_up_the_rest(start, model):
    working = model.embed
    model.embed = lambda text: Failure(400) if "forbidden" in text else working(text)
    api = await start(embedder="openai:small")
    session = await chat_with(api, "A forbidden phrase.", "Hm.", *FACT, before=2)
    assert FACT[0] in await recalled(api, session, PARAPHRASE)


async def test_a_local_model_loads_on_first_use_and_gives_unit_vectors_in_order(monkeypatch):
    loaded = []

    def load(name):
        loaded.append(name)
        return SimpleNamespace(encode=lambda texts, **_: [[len(text), 1] for text in texts])

    library = SimpleNamespace(SentenceTransformer=load, __spec__=ModuleSpec("sentence_transformers", None))
    monkeypatch.setitem(sys.modules, "sentence_transformers", library)
    embedder = make_embedder(Settings(embedder="local:tiny"), None)
    assert not loaded
    lengths = [7 * place % 20 for place in range(20)]
    vectors, _ = await embedder.embed(["x" * length for length in lengths])
    assert loaded == ["tiny"]
    assert np.allclose(np.linalg.norm(vectors, axis=1), 1)
    assert np.allclose(vectors[:, 0] / vectors[:, 1], lengths)


def test_a_local_model_without_the_extra_is_refused_with_the_mend(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(Misconfigured, match=r"longtalk\[local\]"):
        make_embedder(Settings(embedder="local:tiny"), None)
