"""Clients that send their whole history: strangers stay apart, and one client's chat stays one conversation."""

import pytest

from tests.openai.talk import assistant, rows, said, sessions, user
from tests.support.dump import everything_stored
from tests.support.model import Answer

pytestmark = pytest.mark.on("embedded")


class Chat:
    """A client that keeps only the visible text of each reply."""

    def __init__(self, api, system=None, **body):
        self.api, self.system, self.body, self.history, self.sessions = api, system, body, [], []

    async def send(self, *messages):
        system = [{"role": "system", "content": self.system}] if self.system else []
        return await self.api.ok("POST", "/v1/chat/completions", {"messages": [*system, *messages], **self.body})

    async def say(self, text, *, sent=None, window=0):
        answer = await self.send(*[*self.history, user(sent or text)][-window:])
        self.history += [user(text), assistant(answer["choices"][0]["message"]["content"].split("</think>")[-1])]
        self.sessions.append(answer["longtalk"]["session_id"])


def numbered_replies(model):
    model.respond = lambda _: f"This is reply number {len(model.requests)}."


@pytest.mark.parametrize(
    ("systems", "thinking"),
    [(("For alice.", "For bob."), "think tags"), (("Shop.",) * 2, "reasoning field"), (("Shop.",) * 2, "none")],
)
async def test_strangers_at_the_same_menu_stay_apart(api, model, systems, thinking):
    chats = dict(zip(("alice", "bob"), (Chat(api, system) for system in systems), strict=True))
    for step in ("Start", "2", "1"):
        for name in ("bob", "alice"):
            text = f"<think>{name}</think>" * (thinking == "think tags") + f"Menu after {step}"
            model.say(Answer(text, extra={"reasoning_content": name} if thinking == "reasoning field" else {}))
            await chats[name].say(step)
    for name, other in (("bob", "alice"), ("alice", "bob")):
        await chats[name].say(f"I am {name}")
        assert other not in str(model.requests[-1])
        assert other not in str(await api.ok("GET", f"/v1/sessions/{chats[name].sessions[-1]}"))
        assert other not in str(await api.messages(chats[name].sessions[-1]))
    assert not set(chats["alice"].sessions) & set(chats["bob"].sessions)


async def test_words_that_a_stranger_could_guess_do_not_open_a_session_that_holds_more(api, model):
    alice = Chat(api, "For alice.")
    model.say("<think>alice</think>Menu")
    await alice.say("Start")
    await Chat(api, "For bob.").send(*alice.history, user("2"))
    assert "alice" not in str(model.requests[-1])


async def test_a_thinking_model_with_a_clock_in_its_system_prompt_is_one_conversation(api, model):
    chat = Chat(api)
    model.respond = lambda _: f"<think>Hm.</think>Reply {len(model.requests)}. " + "A sentence of usual length. " * 20
    for turn in range(5):
        chat.system = f"It is 9:0{turn}."
        await chat.say(f"Turn {turn}")
    assert len(set(chat.sessions)) == 1


@pytest.mark.on("postgres")
@pytest.mark.parametrize(("retried", "same_reply"), [(0, True), (0, False), (2, True)])
async def test_a_retried_request_goes_with_the_session_that_went_on(api, model, retried, same_reply):
    chat, stranger = Chat(api), Chat(api)
    await stranger.say("Hello")
    if not same_reply:
        numbered_replies(model)
    for turn in range(4):
        if turn == retried:
            await chat.send(*chat.history, user(f"secret {turn}"))
        await chat.say(f"secret {turn}")
    await api.ok("DELETE", f"/v1/sessions/{chat.sessions[-1]}")
    assert "secret" not in await everything_stored(api)
    assert [each["id"] for each in await sessions(api)] == stranger.sessions


async def test_erasing_a_chat_leaves_the_many_that_only_share_its_greeting(api):
    for _ in range(10):
        await Chat(api).say("Hello")
    chat = Chat(api)
    for text in ("Hello", "Two", "Three"):
        await chat.say(text)
    await api.ok("DELETE", f"/v1/sessions/{chat.sessions[-1]}")
    assert len(await sessions(api)) >= 10


@pytest.mark.parametrize("name", ["alice", None])
async def test_a_client_that_sends_only_its_newest_messages_pays_for_no_unused_summary(api, model, name):
    chat = Chat(api, user=name, longtalk={"context": {"max_history_tokens": 200}})
    numbered_replies(model)
    for turn in range(16):
        await chat.say(f"Line {turn}. " + "More words. " * 8, window=9)
        await api.settled(chat.sessions[-1])
    if name:
        assert (len(set(chat.sessions)), await rows(api, "messages")) == (1, 32)
        assert "Summary" in str(model.requests[-1])
    else:
        assert [(await api.summary(each))["version"] for each in chat.sessions[5:]] == [0] * 11
        assert said(model.requests[-1]) == [each["content"] for each in chat.history[-10:-1]]


@pytest.mark.parametrize("habits", ["appended", "quoting", "retrieved", "appended quoting retrieved"])
async def test_side_calls_and_retrieved_text_make_one_conversation(api, model, habits):
    chat = Chat(api)
    numbered_replies(model)
    for turn in range(6):
        text = f"secret question {turn}"
        await chat.say(text, sent=f"Context: passage {turn}.\n\n{text}" if "retrieved" in habits else None)
        if "quoting" in habits:
            await Chat(api).send(user(f"Give this chat a title.\nUSER: {text}\nAI: {chat.history[-1]['content']}"))
        if "appended" in habits and turn < 5:
            await chat.send(*chat.history, user("Suggest a follow-up."))
    await chat.say("Thanks")
    listed = [each["id"] for each in await sessions(api)]
    assert chat.sessions[-1] in listed
    assert len(listed) <= 1 + ("retrieved" in habits and "appended" in habits)
    assert len((await api.ok("GET", "/v1/sessions", params={"side_branches": True}))["data"]) > 5

    for each in reversed(listed):
        await api.delete(f"/v1/sessions/{each}")
    assert "secret" not in await everything_stored(api)
