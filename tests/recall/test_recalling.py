"""What comes back into a prompt, and what does not."""

import pytest

from service.conversation.messages import NewMessage
from service.conversation.sessions import DEFAULT_TENANT
from service.storage.sessions import blank_session
from service.turns.requests import TurnRequest
from tests.recall.chats import SMALL, chat_with, chinese_filler, filler, recalled, recalled_text, said
from tests.support.model import MODEL, Answer, tool_call

pytestmark = [pytest.mark.on("embedded"), pytest.mark.usefixtures("no_kept_words")]

LOCKER = ("My locker code is 7391, and I bought the padlock in Porto.", "Noted.")


@pytest.mark.on("embedded", "postgres")
async def test_an_old_fact_reaches_the_model_verbatim_dated_and_as_data(api, model):
    session = await chat_with(api, said("user", LOCKER[0], "2024-03-05"), said("assistant", "Noted.", "2024-03-05"))
    answer = await api.turn(session, "Where did I buy padlocks?")
    *_, quoted, asked = model.requests[-1]["messages"]
    assert quoted["role"] == "user"
    assert f"2024-03-05\nuser: {LOCKER[0]}" in quoted["content"]
    assert asked["content"] == "Where did I buy padlocks?"
    assert 41 in [each["seq"] for each in answer["context"]["recalled"]]
    assert answer["usage"]["prompt_tokens"] <= SMALL["max_prompt_tokens"]


@pytest.mark.parametrize("question", ["What's the code for the locker?", "locker code", "Quel est le code du locker ?"])
async def test_a_plain_match_is_recalled_however_it_is_asked(api, question):
    assert LOCKER[0] in await recalled(api, await chat_with(api, *LOCKER), question)


async def test_a_turn_that_needs_nothing_recalls_nothing(api):
    session = await chat_with(api, *LOCKER)
    for content in ("Thanks!", "好的，谢谢", "How do volcanoes form?", "Write a haiku about a lighthouse in Norway."):
        assert await recalled(api, session, content) == "", content


async def test_recall_leaves_the_last_few_turns_in_place(api):
    session = await chat_with(api, *LOCKER)
    window = (await api.context(session, "Thanks!"))["context"]["verbatim"]
    assert (await api.context(session, "Is a dusty printer a problem?"))["context"]["verbatim"] == window
    report = (await api.context(session, "What did I say about the printer?"))["context"]
    assert report["verbatim"] == window
    assert report["tokens"]["summary"]
    assert max(each["seq"] for each in report["recalled"]) < report["verbatim"][0][0]


async def test_a_chinese_answer_is_found_some_turns_after_its_subject_was_named(api):
    session = await api.session(context={"max_history_tokens": 300})
    for name, number in (("颐和园", "010-1111"), ("观复博物馆", "010-2222"), ("欢乐谷", "010-3333")):
        await api.append(
            session, f"我想去{name}。", "好的。", "门票贵吗？", "不贵。", "电话是多少？", f"电话是{number}。"
        )
        await api.append(session, *chinese_filler(30))
    await api.settled(session)
    text = await recalled(api, session, "观复博物馆的电话是多少来着？")
    assert text.index("我想去观复博物馆") < text.index("010-2222")


async def test_a_follow_up_takes_its_subject_from_the_turns_before_it(api):
    hotels = [
        message
        for number, name in enumerate(["Alder", "Birch", "Cedar", "Damson", "Elm", "Fir", "Gorse", "Hazel", "Ilex"])
        for message in (f"Tell me of Hotel {name}.", f"The phone number is 555-010{number}.", *filler(20, number))
    ]
    session = await chat_with(api, *hotels, context={"max_history_tokens": 200})
    await api.append(session, "Is Hotel Cedar quiet?", "Very.", "And is it cheap?", "Yes.")
    assert "555-0102" in await recalled(api, session, "And its phone number?")


async def test_of_many_like_statements_the_newest_is_recalled_and_stands_last(api):
    moves = [each for n in range(100, 130) for each in (f"My desk is now in room {n}.", *filler(39, n))]
    text = await recalled(
        api, await chat_with(api, *moves, before=64, context={"max_history_tokens": 200}), "Which room is my desk in?"
    )
    assert "room 100" not in text
    assert text.rindex("room 1") == text.index("room 129")


async def test_a_named_day_and_a_named_speaker_decide_between_like_messages(api):
    session = await api.session(context={"max_history_tokens": 120})
    for month in range(1, 10):
        day = f"2024-0{month}-14"
        await api.append(
            session,
            said("user", f"I cooked a stew with spice {month}a.", day, name="Ada"),
            said("assistant", f"I cooked a stew with spice {month}b.", day, name="Bo"),
            *filler(6, month),
        )
    answer = await api.context(session, "What did Bo cook on 14 March 2024?")
    assert "Bo: I cooked a stew with spice 3b." in recalled_text(answer)
    assert "spice 5a" not in recalled_text(answer)


@pytest.mark.parametrize("sentences", [40, 1000])
async def test_a_pasted_document_is_recalled_in_parts(api, sentences):
    lines = [f"Part p{n}a joins p{n}b to p{n}c with p{n}d, under rule r{n}." for n in range(sentences)]
    lines.insert(sentences // 2, "Clause 88 sets the warranty at nineteen months.")
    session = await chat_with(api, " ".join(lines), "Read.")
    text = await recalled(api, session, "How long is the warranty?")
    assert "Clause 88 sets the warranty at nineteen months." in text
    assert "user: …" in text


async def test_a_last_exchange_too_large_for_the_window_is_recalled_in_parts(api):
    session = await api.session(context=SMALL)
    await api.append(session, " ".join([*filler(300), "The warranty lasts nineteen months.", *filler(300)]), "Read.")
    assert "nineteen months" in await recalled(api, session, "How long is the warranty?")


async def test_recall_lasts_through_a_tool_loop(api, model):
    session = await chat_with(api, *LOCKER)
    model.say(Answer(tool_calls=[tool_call("open_locker")]))
    await api.turn(session, "Can you open the locker with my code?")
    await api.turn(session, messages=[{"role": "tool", "tool_call_id": "call_1", "content": "Which code?"}])
    assert LOCKER[0] in recalled_text(model.requests[-1])


async def test_only_the_words_of_a_message_with_an_image_are_recalled(api):
    image = {"type": "image_url", "image_url": {"url": "https://example.invalid/locker.png"}}
    session = await chat_with(api, {"role": "user", "content": [{"type": "text", "text": LOCKER[0]}, image]}, "Noted.")
    text = await recalled(api, session, "What is my locker code?")
    assert LOCKER[0] in text
    assert "example.invalid" not in text


async def test_history_that_comes_with_the_call_is_searched_too(api):
    texts = [*LOCKER, *filler(600)]
    earlier = [NewMessage({"role": ("user", "assistant")[at % 2], "content": text}) for at, text in enumerate(texts)]
    asked = [NewMessage({"role": "user", "content": "What is my locker code?"})]
    request = TurnRequest(asked, earlier, options={"context": SMALL})
    draft = await api.services.composer.compose(blank_session(DEFAULT_TENANT, MODEL), request)
    assert LOCKER[0] in recalled_text({"messages": draft.prompt.messages})


async def test_a_fact_is_recalled_at_every_turn_while_the_session_grows(api):
    session = await api.session(context={"max_prompt_tokens": 300})
    await api.turn(session, LOCKER[0])
    for text in filler(40):
        await api.turn(session, text)
        assert LOCKER[0] in str((await api.context(session, "What's the locker code?"))["messages"])
