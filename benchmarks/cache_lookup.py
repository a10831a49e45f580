"""Time the response cache's lookup in one large partition, embedding aside.

Entries are synthetic: clusters of fifty questions with 384 dimensions, and an answer for each cluster. The store is a
temporary SQLite file, or an empty database that LONGTALK_DATABASE_URL names.
"""

import argparse
import asyncio
import resource
import time
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from service.app import open_services
from service.cache.keys import CacheRequest, TurnKeys, keys_for
from service.cache.responses import ResponseCache
from service.conversation.messages import StoredMessage
from service.conversation.options import CacheOptions
from service.conversation.replies import Call, Reply, Usage
from service.conversation.sessions import Caller, Session, now
from service.conversation.settings import Settings
from service.evaluation.cache import PrecomputedEmbedder, with_boilerplate
from service.providers.embedders import Vectors
from service.storage.sessions import blank_session
from service.storage.writes import Write

DIMENSIONS, CLUSTER, LOOKUPS = 384, 50, 1000


class Questions:
    def __init__(self, entries: int) -> None:
        self.random, self._normal = Random(0), np.random.default_rng(0).normal
        self._words = ["".join(self.random.choices("bcfghjklmqrtvwz", k=6)) for _ in range(20_000)]
        self._topics = [(self._phrase(3), self._normal(size=DIMENSIONS)) for _ in range(max(1, entries // CLUSTER))]

    def next(self, noise: float = 0.45) -> tuple[str, Vectors, str]:
        """A question, its vector and its topic."""
        topic, centre = self.random.choice(self._topics)
        vector = centre + noise * self._normal(size=DIMENSIONS)
        text = f"How do I {topic} with my {self._phrase(3)}?"
        return text, (vector / np.linalg.norm(vector)).astype(np.float32), topic

    def _phrase(self, words: int) -> str:
        return " ".join(self.random.choices(self._words, k=words))


def asking(session: Session, text: str) -> CacheRequest:
    body = {"role": "user", "content": text}
    new = [StoredMessage(session.id, 1, body, 0, "", now())]
    options = CacheOptions(mode="semantic", scope="tenant")
    return CacheRequest(
        Caller(), session, options, session.model, None, new, {}, None, None, False, False, False, (), Call([body], 0)
    )


async def run(entries: int, folder: Path) -> None:
    settings = Settings(data_dir=folder, cache_max_entries=entries, cache_audit_share=0)
    questions, embedder = Questions(entries), PrecomputedEmbedder("synthetic", {})
    async with open_services(settings) as services:
        cache = ResponseCache(settings, services.database, services.models, embedder, services.calls)
        session = await services.sessions.create(blank_session("default", "gpt-4o-mini"))
        stored = []
        for start in range(0, entries, 1000):
            writes = []
            for text, vector, topic in (questions.next() for _ in range(min(1000, entries - start))):
                keys = keys_for(asking(session, text))
                assert isinstance(keys, TurnKeys)
                reply = Reply(
                    {"role": "assistant", "content": with_boilerplate(topic, questions.random)}, "stop", Usage()
                )
                writes.append(cache.entries.insert_entry(session, keys.own, reply, embedder.name, vector))
            stored.append(text)
            await services.database.write(Write(writes[0].template, [write.params for write in writes]))

        async def look_up(text: str, vector: Vectors | None = None) -> tuple[bool, float, float]:
            embedder.vectors = {} if vector is None else {text: vector}
            question, wall, cpu = asking(session, text), time.perf_counter(), time.process_time()
            lookup = await cache.look_up(question, keys_for(question))
            return bool(lookup.entry), 1000 * (time.perf_counter() - wall), 1000 * (time.process_time() - cpu)

        await asyncio.sleep(2)  # Until then, the newest entries are listed again by each lookup.
        began, running = time.perf_counter(), asyncio.all_tasks()
        await look_up(*questions.next()[:2])
        await asyncio.gather(*asyncio.all_tasks() - running)  # A large partition loads in the background.
        print(f"{entries:,} entries, loaded in {time.perf_counter() - began:.1f} s")
        print("| lookup | hits | CPU ms, median | wall ms, median | wall ms, 95th |\n|---|---|---|---|---|")
        for name, make in (
            ("exact", lambda: (questions.random.choice(stored),)),
            ("semantic, near a topic", lambda: questions.next()[:2]),
            ("semantic, far from all", lambda: questions.next(3)[:2]),
        ):
            hits, wall, cpu = np.array([await look_up(*make()) for _ in range(LOOKUPS)]).T
            figures = " | ".join(f"{ms:.2f}" for ms in (np.median(cpu), *np.percentile(wall, (50, 95))))
            print(f"| {name} | {hits.mean():.0%} | {figures} |")
        print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB")
        await cache.aclose()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=100_000)
    with TemporaryDirectory() as temporary:
        asyncio.run(run(parser.parse_args().entries, Path(temporary)))
