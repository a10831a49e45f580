"""Clients that share sessions, retry as a careful user would, and note all that they are told."""

import asyncio
import random
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import aiohttp
import orjson

from benchmarks.faults.record import Attempt, Turn
from benchmarks.faults.words import sentence

RETRY_SECONDS = 60
LOST = (aiohttp.ClientError, TimeoutError)


class Clients:
    def __init__(self, http, urls, record, seed, think):
        self._http, self._urls, self._record, self._seed, self._think = http, urls, record, seed, think
        self._origin = time.monotonic()
        self._numbers = count(1)
        self._last_seq = {}
        self.sessions = []
        self.acknowledged = 0
        self.by_replica = Counter()
        self.habit = None
        """`vanish` or `stop_reading`, for half of all attempts."""
        self.misbehaved = 0
        self.latest_sent = Counter()
        """For each code, when the latest request that was answered with it had been sent."""
        self.stopping = False

    def now(self):
        return time.monotonic() - self._origin

    async def open_sessions(self, how_many):
        body = {"system": "You are a shop's helpful assistant.", "context": {"max_prompt_tokens": self._record.budget}}
        for _ in range(how_many):
            async with self._http.post(f"{self._urls[0]}/v1/sessions", json=body, raise_for_status=True) as response:
                self.sessions.append((await response.json())["id"])

    async def talk(self, number):
        """One client. A third of its turns carry a key, a third `expected_seq`, and the rest are never retried.

        It tries its own replica first, so that half of the clients go on while the other replica is paused. One turn
        in four goes to any session, and the rest to those that its replica mostly serves.
        """
        chance, home = random.Random(f"{self._seed} client {number}"), number % len(self._urls)
        usual = self.sessions[home :: len(self._urls)]
        while not self.stopping:
            session = chance.choice(self.sessions if chance.random() < 0.25 else usual)
            await self.take_turn(chance, session, chance.choice(("key", "seq", None)), self._urls[home])
            await asyncio.sleep(self._think)

    async def take_turn(self, chance, session, guard, url=None):
        """Whether it was acknowledged."""
        text = f"turn{next(self._numbers)} {sentence(chance, chance.randint(4, 24))}"
        expected = self._last_seq.get(session, 0) if guard == "seq" else None
        turn = Turn(session, text, chance.random() < 0.5, guard == "key", expected)
        self._record.turns.append(turn)
        deadline = self.now() + RETRY_SECONDS
        while True:
            url = url if url and not turn.attempts else chance.choice(self._urls)
            code = await self._attempt(chance, url, turn)
            if code == "ok":
                self.acknowledged += 1
                self.by_replica[url] += 1
                if guard and chance.random() < 0.03:
                    # As a client does whose answer was lost on its way.
                    await self._attempt(chance, chance.choice(self._urls), turn)
                return True
            if code == "seq_mismatch":
                return False
            await asyncio.sleep(chance.uniform(0.05, 0.3))
            if not guard or self.now() > deadline:
                return False

    async def watch_summaries(self):
        """Keeps returning to a few sessions on either replica, so that a step back would be seen."""
        chance = random.Random(f"{self._seed} watcher")
        while not self.stopping:
            session = chance.choice(self.sessions[:8])
            with suppress(*LOST):
                summary = await self.get(f"/admin/sessions/{session}/summary", chance.choice(self._urls))
                seen = self._record.summaries_seen.setdefault(session, [])
                if seen or summary["version"]:
                    seen.append((summary["version"], summary["through_seq"], summary["text"] or ""))
            await asyncio.sleep(0.1)

    async def get(self, path, url=None, **params):
        async with self._http.get((url or self._urls[0]) + path, params=params, raise_for_status=True) as response:
            return orjson.loads(await response.read())

    async def listed(self, path, *fields):
        found, cursor = [], {}
        while True:
            page = await self.get(path, limit=1000, **cursor)
            found += [tuple(item[field] for field in fields) for item in page["data"]]
            if not page["has_more"]:
                return found
            cursor = {"after": page["last_id"]}

    async def _attempt(self, chance, url, turn):
        habit = self.habit if self.habit and chance.random() < 0.5 else None
        self.misbehaved += habit is not None
        attempt = Attempt(self.now(), 0, 0, "lost")
        with suppress(*LOST):
            async with asyncio.timeout(chance.uniform(0, 0.15) if habit == "vanish" else None):
                attempt.status, answer = await self._post(url, turn, habit)
            if "error" in answer:
                attempt.code = answer["error"]["code"]
            else:
                attempt.code, attempt.seq, attempt.reply = "ok", answer["message"]["seq"], answer["message"]["content"]
                self._last_seq[turn.session] = max(attempt.seq, self._last_seq.get(turn.session, 0))
        attempt.ended = self.now()
        turn.attempts.append(attempt)
        self.latest_sent[attempt.code] = max(self.latest_sent[attempt.code], attempt.sent)
        return attempt.code

    async def _post(self, url, turn, habit):
        body = orjson.dumps({"content": turn.text, "stream": turn.stream, "expected_seq": turn.expected_seq})
        headers = {"idempotency-key": turn.text.partition(" ")[0]} if turn.keyed else None
        async with self._http.post(f"{url}/v1/sessions/{turn.session}/turns", data=body, headers=headers) as response:
            if habit == "stop_reading":
                if response.connection and response.connection.transport:
                    response.connection.transport.pause_reading()
                await asyncio.sleep(1)
                response.close()
                raise TimeoutError
            raw = await response.read()
        if response.content_type != "text/event-stream":
            return response.status, orjson.loads(raw)
        return response.status, orjson.loads(raw.rpartition(b"\ndata: ")[2])
