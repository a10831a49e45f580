"""Clients that share sessions, retry as a careful user would, and note all that they are told."""

import asyncio
import random
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import aiohttp
import orjson

from benchmarks.faults.record import SLOWLY, Attempt, Erasure, Turn
from benchmarks.faults.words import sentence

RETRY_SECONDS = 60
LOST = (aiohttp.ClientError, TimeoutError)
WATCHED = 8
"""Sessions whose summaries are read throughout. Nothing in them is erased, since that takes a summary back."""
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {"type": "object", "properties": {}}}}]
_FINAL = ("seq_mismatch", "answer_erased", "context_length_exceeded", "no_matching_tool_call")
"""Errors that a retry would get again."""


class Clients:
    def __init__(self, http, urls, record, seed, think):
        self._http, self._urls, self._record, self._seed, self._think = http, urls, record, seed, think
        self._origin = time.monotonic()
        self._numbers = count(1)
        self._last_seq = {}
        self._doomed = []
        self.sessions = []
        self.acknowledged = 0
        self.by_replica = Counter()
        self.misbehaviour = None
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
        while not self.stopping:
            session = chance.choice(self.sessions if chance.random() < 0.25 else self.sessions[home :: len(self._urls)])
            guard = chance.choice(("key", "seq", None))
            [step] = chance.choices(
                (self.take_turn, self._use_tools, self._fork, self._erase_a_message), (85, 10, 2, 3)
            )
            await step(chance, session, guard, self._urls[home])
            await asyncio.sleep(self._think)

    async def take_turn(
        self, chance, session, guard, url=None, *, short=False, secret=False, answers_call=None, **extra
    ):
        """The reply, if the turn was acknowledged."""
        number, stream, budget = next(self._numbers), chance.random() < 0.6, self._record.budget
        detach = stream and chance.random() < 0.5
        # One in ten is long enough to crowd the history out. A tool's result may be longer than the whole budget.
        words = (
            chance.randint(4, 24)
            if short or chance.random() < 0.9
            else chance.randint(24, budget if answers_call else budget // 3)
        )
        marks = [f"turn{number}", *[SLOWLY] * detach, *[f"secret{number}x"] * secret]
        if not short and chance.random() < 0.15:
            extra["background"] = sentence(chance, chance.randint(10, budget // 3))
        expected = self._last_seq.get(session, 0) if guard == "seq" else None
        text = " ".join([*marks, sentence(chance, words)])
        turn = Turn(session, text, stream, guard == "key", expected, detach, extra, answers_call)
        self._record.turns.append(turn)
        deadline = self.now() + RETRY_SECONDS
        while True:
            url = url if url and not turn.attempts else chance.choice(self._urls)
            if reply := await self._attempt(chance, url, turn):
                self.acknowledged += 1
                self.by_replica[url] += 1
                if guard and chance.random() < 0.03:
                    # As a client does whose answer was lost on its way.
                    await self._attempt(chance, chance.choice(self._urls), turn)
                return reply | {"question": text}
            if turn.attempts[-1].code in _FINAL:
                return None
            await asyncio.sleep(chance.uniform(0.05, 0.3))
            if not guard or self.now() > deadline:
                return None

    async def _use_tools(self, chance, session, guard, url):
        reply = await self.take_turn(chance, session, guard, url, tools=TOOLS)
        while reply and reply.get("tool_calls"):
            reply = await self.take_turn(chance, session, guard, answers_call=reply["tool_calls"][0]["id"], tools=TOOLS)

    async def _fork(self, chance, parent, guard, url):
        """Half of the forks join the other sessions, and half take one turn and are erased."""
        through, key = 2 * chance.randint(0, self._last_seq.get(parent, 0) // 2), f"fork{next(self._numbers)}"
        fork = await self._insist(chance, "POST", f"/v1/sessions/{parent}/fork", {"through_seq": through}, key)
        if not (session := fork.get("id")):
            return
        self._record.forks[session], self._last_seq[session] = (parent, through), through
        if chance.random() < 0.5:
            self.sessions.append(session)
        else:
            reply = await self.take_turn(chance, session, "key", url, secret=True)
            await self._erase(
                chance, f"/v1/sessions/{session}", Erasure(session, None, reply["question"] if reply else "")
            )

    async def _erase_a_message(self, chance, session, guard, url):
        """It is erased some turns later, when a summary, an index or a fork may have it."""
        secret = session not in self.sessions[:WATCHED]
        if (reply := await self.take_turn(chance, session, guard, url, secret=secret)) and secret:
            self._doomed.append((session, reply))
        if len(self._doomed) > chance.randint(0, len(self.sessions) // 2):
            session, reply = self._doomed.pop(0)
            path = f"/v1/sessions/{session}/messages/{reply['id'].rpartition('_')[0]}_{reply['seq'] - 1}"
            await self._erase(chance, path, Erasure(session, reply["seq"] - 1, reply["question"]))

    async def _erase(self, chance, path, erasure):
        self._record.erasures.append(erasure)
        if await self._insist(chance, "DELETE", path):
            erasure.acknowledged = self.now()

    async def _insist(self, chance, method, path, body=None, key=None):
        """The first answer that a retry would not change. A 404 is one: an earlier try of an erase went through."""
        deadline, headers = self.now() + RETRY_SECONDS, key and {"idempotency-key": key}
        while self.now() < deadline:
            with suppress(*LOST):
                async with self._http.request(
                    method, chance.choice(self._urls) + path, json=body, headers=headers
                ) as sent:
                    answer = orjson.loads(await sent.read())
                self._record.internal_errors += sent.status == 500
                if sent.ok or sent.status == 404:
                    return answer
            await asyncio.sleep(chance.uniform(0.05, 0.3))
        return {}

    async def watch_summaries(self):
        """Keeps returning to a few sessions on either replica, so that a step back would be seen."""
        chance = random.Random(f"{self._seed} watcher")
        while not self.stopping:
            session = chance.choice(self.sessions[:WATCHED])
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
        """The reply, if this attempt was acknowledged."""
        misbehaviour = self.misbehaviour if self.misbehaviour and chance.random() < 0.5 else None
        self.misbehaved += misbehaviour is not None
        attempt, reply = Attempt(self.now(), 0, 0, "lost"), None
        with suppress(*LOST):
            async with asyncio.timeout(chance.uniform(0, 0.15) if misbehaviour == "vanish" else None):
                attempt.status, answer = await self._post(chance, url, turn, misbehaviour, attempt)
            if "error" in answer:
                attempt.code = answer["error"]["code"]
            else:
                reply, attempt.cancelled = answer["message"], answer["finish_reason"] == "cancelled"
                attempt.code, attempt.seq, attempt.reply = "ok", reply["seq"], reply["content"]
                self._last_seq[turn.session] = max(attempt.seq, self._last_seq.get(turn.session, 0))
        attempt.ended = self.now()
        turn.attempts.append(attempt)
        self.latest_sent[attempt.code] = max(self.latest_sent[attempt.code], attempt.sent)
        return reply

    async def _post(self, chance, url, turn, misbehaviour, attempt):
        said = {"role": "tool", "tool_call_id": turn.answers_call} if turn.answers_call else {"role": "user"}
        body = {"messages": [said | {"content": turn.text}], "expected_seq": turn.expected_seq, **turn.extra}
        body = orjson.dumps(body | {"stream": turn.stream, "detach": turn.detach})
        headers = {"idempotency-key": turn.text.partition(" ")[0]} if turn.keyed else None
        async with self._http.post(f"{url}/v1/sessions/{turn.session}/turns", data=body, headers=headers) as response:
            if misbehaviour == "stop_reading":
                if response.connection and response.connection.transport:
                    response.connection.transport.pause_reading()
                await asyncio.sleep(1)
                response.close()
                raise TimeoutError
            if response.content_type != "text/event-stream":
                return response.status, orjson.loads(await response.read())
            if turn.detach:
                events = await self._follow(chance, turn.session, response, attempt)
            else:
                events = [event async for event in _events(response)]
        attempt.streamed = "".join(event["data"].get("content", "") for event in events[:-1])
        return response.status, events[-1]["data"]

    async def _follow(self, chance, session, response, attempt):
        """After its first words a detached turn is read on, left or cancelled. Any replica resumes it if it breaks."""
        stream, path = _events(response), f"/v1/sessions/{session}"
        events, [move] = [await anext(stream)], chance.choices(("stay", "leave", "cancel"), (3, 5, 2))
        if move == "cancel":
            with suppress(*LOST):
                async with self._http.post(f"{chance.choice(self._urls)}{path}/cancel") as cancelled:
                    self._record.internal_errors += cancelled.status == 500
        if move != "leave" or "id" not in events[0]:
            with suppress(*LOST):
                async for event in stream:
                    events.append(event)
        response.close()
        deadline = self.now() + RETRY_SECONDS
        while events[-1]["event"] == "delta":
            if self.now() > deadline or "id" not in events[-1]:
                raise TimeoutError
            attempt.resumed, after = True, {"last-event-id": events[-1]["id"]}
            with suppress(*LOST):
                async with self._http.get(f"{chance.choice(self._urls)}{path}/stream", headers=after) as resumed:
                    if resumed.ok:
                        async for event in _events(resumed):
                            events.append(event)
                    elif resumed.status != 503:
                        events.append({"event": "error", "data": orjson.loads(await resumed.read())})
            await asyncio.sleep(0.05 * (events[-1]["event"] != "done"))
        return events


async def _events(response):
    while (block := await response.content.readuntil(b"\n\n")).endswith(b"\n\n"):
        if not block.startswith(b":"):
            fields = dict(line.split(": ", 1) for line in block.decode().strip().split("\n"))
            yield fields | {"data": orjson.loads(fields["data"])}
