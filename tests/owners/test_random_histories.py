"""A seeded stateful property test: random use of every surface, with each text marked by its owner.

After each step nothing shows an owner another's marker, and nothing that was erased is left in the store. What was not
erased must still be there. Clients have a few stock phrases, and the model a few stock replies, so words often agree.
"""

import random
import re
from dataclasses import dataclass, field, replace

import pytest

from service.profiles.choosing import INSTRUCTIONS
from tests.openai.talk import assistant, user
from tests.support.dump import everything_stored

STEPS = 50
SMALL = {"max_history_tokens": 120, "recall_scope": "user"}
MARKER = re.compile(r"zq([a-z]+)q\d+q")
STOCK = ("Hello", "1", "2")
NAMED = ("alice", "bob")
ANONYMOUS = ("carol", "dave")
PUBLIC = "public"
"""The owner of primers, which anyone may continue by id."""


@dataclass
class Thread:
    """One conversation, as its client knows it."""

    owner: str
    surface: str
    user: str | None = None
    session: str | None = None
    response: str | None = None
    system: str = "Shop."
    history: list = field(default_factory=list)
    """For those who resend it."""
    said: list = field(default_factory=list)
    """The markers of user messages that the stored session must hold."""


class World:
    def __init__(self, api, model, seed):
        self.api, self.model, self.random = api, model, random.Random(seed)
        self.threads, self.erased, self.marks, self.responses = [], set(), [], {}
        self.speaker = PUBLIC
        model.respond = self.reply
        model.summarise = self.summarise
        self.faults = []

    def mark(self, owner):
        self.marks.append(f"zq{owner}q{len(self.marks)}q")
        return self.marks[-1]

    def reply(self, body):
        if body["messages"][0]["content"] == INSTRUCTIONS:
            self.check_one_owner(body)
            return re.findall(r"^(\d+)\. ", body["messages"][-1]["content"], re.MULTILINE)[-1] + " work"
        self.faults += self.wrongly_shown(self.speaker, body)
        return self.random.choice(["Menu.", f"<think>{self.mark(self.speaker)}</think>Menu."])

    def summarise(self, body):
        """It repeats all that it reads, as the worst real summary would."""
        self.check_one_owner(body)
        return "They talked about the order: " + " ".join(sorted({found[0] for found in MARKER.finditer(str(body))}))

    def check_one_owner(self, body):
        if len(owners := {found[1] for found in MARKER.finditer(str(body))} - {PUBLIC}) > 1:
            self.faults.append(f"one background call read {owners}")

    def wrongly_shown(self, owner, shown):
        marks = MARKER.finditer(str(shown))
        return [f"{owner} got {each[0]}" for each in marks if each[1] not in (owner, PUBLIC) or each[0] in self.erased]

    def check_shown(self, owner, shown):
        assert self.faults + self.wrongly_shown(owner, shown) == []

    def pick(self, *surfaces):
        threads = [each for each in self.threads if each.session and (not surfaces or each.surface in surfaces)]
        return self.random.choice(threads) if threads else None

    async def start(self):
        owner = self.random.choice((*NAMED, *ANONYMOUS))
        surface = self.random.choice(("native", "header", "conversation", "chain", "chat", "chat", "resent"))
        thread = Thread(owner, surface, owner if owner in NAMED else None, system=self.mark(owner))
        if surface in ("native", "header", "conversation") and self.random.random() < 0.4:
            thread.user = None  # It may be named later.
        if surface in ("native", "header"):
            own = {"system": self.mark(owner), "metadata": {"note": self.mark(owner)}}
            thread.session = await self.api.session(user=thread.user, context=SMALL, **own)
        elif surface == "conversation":
            body = {"longtalk": {"user": thread.user, "context": SMALL}, "metadata": {"note": self.mark(owner)}}
            thread.session = (await self.api.ok("POST", "/v1/conversations", body))["id"].replace("conv", "sess")
        elif surface == "chain" and self.random.random() < 0.6:
            thread.response = await self.primer()
        self.threads.append(thread)
        await self.turn(thread)

    async def crowd(self):
        """Strangers go through the same menu at the same time, and then each says something private."""
        surface = self.random.choice(("chat", "resent"))
        threads = [Thread(owner, surface, system=self.mark(owner)) for owner in ANONYMOUS]
        for stock in [True] * self.random.randint(1, 3) + [False]:
            for thread in self.random.sample(threads, len(threads)):
                await self.turn(thread, stock=stock)
        self.threads += threads

    async def primer(self):
        if PUBLIC not in self.responses:
            self.speaker = PUBLIC
            self.responses[PUBLIC] = (await self.api.ok("POST", "/v1/responses", {"input": self.mark(PUBLIC)}))["id"]
            # Its own session is taken, so that every client's turn is a branch.
            await self.api.ok("POST", "/v1/responses", {"input": "On", "previous_response_id": self.responses[PUBLIC]})
        return self.responses[PUBLIC]

    async def turn(self, thread=None, *, stock=None):
        if not (thread := thread or self.pick()):
            return
        self.speaker, resends = thread.owner, thread.surface in ("chat", "resent")
        stock = resends and self.random.random() < 0.6 if stock is None else stock
        mark = None if stock else self.mark(thread.owner)
        text = f"I work at {mark} and have some words about the order." if mark else STOCK[len(thread.history) // 2 % 3]
        body = {"user": thread.user, "longtalk": {"context": SMALL}}
        headers = {"idempotency-key": self.mark(PUBLIC)} if self.random.random() < 0.3 else {}
        # Anonymous clients at times share a system prompt, and at times have their own.
        system = self.random.choice([thread.system, "Shop."]) if resends else None
        if thread.surface == "native":
            detached = self.random.choice([{}, {"stream": True, "detach": True}])
            assert (await self.api.try_turn(thread.session, text, headers, **detached)).is_success
        elif thread.surface == "header":
            headers["x-session-id"] = thread.session
            await self.api.ok("POST", "/v1/chat/completions", body | {"messages": [user(text)]}, headers=headers)
        elif thread.surface == "chat":
            body["messages"] = [{"role": "system", "content": system}, *thread.history, user(text)]
            if self.random.random() < 0.2:
                await self.api.ok("POST", "/v1/chat/completions", body)
            answer = await self.api.ok("POST", "/v1/chat/completions", body, headers=headers)
            thread.session = answer["longtalk"]["session_id"]
        else:
            body |= {"instructions": system or self.mark(thread.owner), "metadata": {"note": self.mark(thread.owner)}}
            body |= {
                "conversation": {"conversation": thread.session, "input": text},
                "chain": {"previous_response_id": thread.response, "input": text},
                "resent": {"input": [*thread.history, user(text)]},
            }[thread.surface]
            if thread.surface == "chain" and not thread.response:
                body["input"] = [{"role": "developer", "content": self.mark(thread.owner)}, user(text)]
            answer = await self.api.ok("POST", "/v1/responses", body, headers=headers)
            thread.session, thread.response = answer["longtalk"]["session_id"], answer["id"]
            self.responses[mark] = answer["id"], body["instructions"], body["metadata"]["note"]
        thread.history = [*thread.history, user(text), assistant("Menu.")] if resends else []
        thread.said = [*thread.said, mark] if mark else thread.said

    async def branch(self):
        """A fork by id, or for those who resend, an edit of the last message."""
        if not (thread := self.pick()):
            return
        if thread.surface in ("native", "header", "conversation"):
            fork = await self.api.ok("POST", f"/v1/sessions/{thread.session}/fork")
            new = replace(thread, surface="native", session=fork["id"])
        else:
            new = replace(thread, history=thread.history[:-2])
            new.said = [mark for mark in thread.said if thread.surface == "chain" or mark in str(new.history)]
        self.threads.append(new)
        await self.turn(new)

    async def name(self):
        if (thread := self.pick("native", "header", "conversation")) and thread.owner in NAMED:
            thread.user = thread.owner
            await self.api.ok("PATCH", f"/v1/sessions/{thread.session}", {"user": thread.user})

    async def intrude(self):
        if (thread := self.pick("native", "header", "conversation", "chain")) and thread.user:
            named = {"previous_response_id": thread.response} if thread.surface == "chain" else {}
            body = {"input": self.mark("eve"), "user": "eve"} | (named or {"conversation": thread.session})
            self.erased.add(self.marks[-1])
            assert (await self.api.post("/v1/responses", json=body)).status_code == 400

    async def erase_message(self):
        if not (thread := self.pick("native", "header", "conversation", "chain")) or not thread.said:
            return
        mark = self.random.choice(thread.said)
        if thread.surface == "chain":
            response, *own = self.responses[mark]
            await self.api.ok("DELETE", f"/v1/responses/{response}")
            self.erased.update(own)
            self.threads = [each for each in self.threads if each.response != response]
        else:
            message = next(each for each in await self.api.messages(thread.session) if mark in str(each))
            await self.api.ok("DELETE", f"/v1/sessions/{thread.session}/messages/{message['id']}")
        self.forget({mark})

    async def erase_session(self):
        if not (thread := self.pick("native", "header", "conversation")):
            return
        await self.api.ok("DELETE", f"/v1/sessions/{thread.session}")
        self.threads.remove(thread)
        self.forget(set(thread.said) - {mark for each in self.threads for mark in each.said})

    async def erase_user(self):
        name = self.random.choice(NAMED)
        own = [each for each in self.threads if each.owner == name]
        # Those that were not named yet are named first, but for forks, whose own words stay.
        spared = []
        for thread in (each for each in own if not each.user):
            if (await self.api.ok("GET", f"/v1/sessions/{thread.session}"))["parent_id"]:
                spared.append(thread)
            else:
                await self.api.ok("PATCH", f"/v1/sessions/{thread.session}", {"user": name})
        doomed = [each for each in own if each not in spared]
        written = {
            mark
            for thread in doomed
            for message in await self.api.messages(thread.session)
            if message["id"].startswith(thread.session.replace("sess", "msg"))
            for mark in thread.said
            if mark in str(message)
        }
        await self.api.ok("DELETE", f"/v1/users/{name}")
        self.threads = [each for each in self.threads if each not in doomed]
        self.forget(written if spared else {mark for mark in self.marks if mark.startswith(f"zq{name}q")})

    def forget(self, marks):
        self.erased |= marks
        for thread in self.threads:
            thread.said = [mark for mark in thread.said if mark not in marks]

    async def check(self, *, everything):
        for thread in self.threads if everything else self.threads[-1:]:
            messages = await self.api.messages(thread.session)
            self.check_shown(thread.owner, [messages, await self.api.ok("GET", f"/v1/sessions/{thread.session}")])
            assert [mark for mark in thread.said if mark not in str(messages)] == [], "lost without an erase"
        name = self.random.choice(NAMED)
        for shown in (
            await self.api.ok("POST", "/v1/search", {"user": name, "query": "words about the order", "limit": 100}),
            await self.api.ok("GET", "/v1/sessions", params={"user": name, "limit": 1000}),
            await self.api.ok("GET", f"/v1/users/{name}/profile"),
            (await self.api.get("/v1/export", params={"user": name})).text,
        ):
            self.check_shown(name, shown)
        if everything:
            assert self.erased & {found[0] for found in MARKER.finditer(await everything_stored(self.api))} == set()


@pytest.mark.on("postgres")
@pytest.mark.parametrize("seed", [2])
async def test_no_text_passes_between_owners_or_outlives_its_erase(start, model, seed):
    world = World(await start(profile_quiet_seconds=0), model, seed)
    erasures = {world.erase_message: 2, world.erase_session: 1, world.erase_user: 0.7}
    steps = {world.start: 4, world.crowd: 2, world.turn: 9, world.branch: 3, world.name: 1, world.intrude: 1}
    steps |= erasures
    for step in world.random.choices(list(steps), list(steps.values()), k=STEPS):
        await step()
        await world.check(everything=step in erasures)
    await world.check(everything=True)
    assert world.erased
    assert not model.refusals
