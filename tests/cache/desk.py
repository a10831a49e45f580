"""A support desk in miniature: questions by topic, an embedder that knows the topics, and answers in varied words."""

import zlib
from random import Random

import numpy as np

from service.conversation.messages import text_of
from service.evaluation.cache import with_boilerplate
from tests.support.model import bag_of_words

SEMANTIC = {"embedder": "openai:text-embedding-3-small", "embedder_wait_seconds": 30}
TOPICS = {
    "parcel": "courier delivery windows",
    "invoice": "billing statement downloads",
    "voucher": "gift discount redemption",
    "warranty": "hardware repair cover",
    "password": "account security recovery",
    "alerts": "notification channel preferences",
}
DETAILS = ("today online", "urgently abroad", "safely offline", "overnight privately", "remotely alone", "soon anyway")


def embed(text):
    """Questions on one topic are about 0.85 alike, and more with each word that they share."""
    topic = next((topic for topic in TOPICS if topic in text.lower()), text)
    direction = np.random.default_rng(zlib.crc32(topic.encode())).normal(size=256)
    return 2 * direction / np.linalg.norm(direction) + bag_of_words(text)


def answers():
    random = Random(0)

    def respond(body):
        asked = text_of(body["messages"][-1])
        return with_boilerplate(next((about for topic, about in TOPICS.items() if topic in asked), "that"), random)

    return respond


def questions():
    return [(f"Sort my {topic} {detail}", topic) for detail in DETAILS for topic in TOPICS]


async def ask(api, content, mode="exact", scope="tenant", turn=None, threshold=None, **session):
    """The first turn of a new session."""
    cache = {"mode": mode, "scope": scope, "threshold": threshold}
    return await api.turn(await api.session(cache=cache, **session), content, **turn or {})


async def warm(api, model):
    """Every question of the desk, cached with its own answer."""
    model.embed, model.respond = embed, answers()
    for question, _ in questions():
        assert (await ask(api, question, "semantic", threshold=1))["cache"]["stored"]
