"""What a prompt still holds of a long history: all of it while it fits, then kept words and what is referred to."""

import pytest

from service.conversation.messages import text_of
from tests.recall.chats import SMALL, chat_with, filler, quoted, recalled
from tests.support.model import Answer, tool_call

pytestmark = pytest.mark.on("embedded")


@pytest.fixture
async def api(start, model):
    model.window = 128_000
    return await start(context_window=model.window)


ROOMY = {"max_history_tokens": 8000}
ALLERGY = "I'm allergic to peanuts."
CONTRACT = "Here is the contract.\n" + "\n".join(
    f"Clause {n}. The supplier delivers lot {n}x to depot {n}y within {n + 3} days of order {n}z." for n in range(200)
)


def talk(exchanges, sentences=12):
    """Short requests with long replies, as in an assistant's chat."""
    return [
        text
        for n in range(exchanges)
        for text in (f"Could you describe item i{n}?", " ".join(filler(sentences, seed=n)))
    ]


async def long_chat(api, *messages, context=ROOMY):
    session = await api.session(context=context)
    await api.append(session, *messages, *talk(70))
    await api.settled(session)
    return session


async def sent(api, session, content, **body):
    return "\n".join(map(text_of, (await api.context(session, content, **body))["messages"]))


@pytest.mark.parametrize("strategy", ["memory", "summary"])
async def test_a_history_that_fits_is_sent_whole_and_pays_for_no_summary(api, model, strategy):
    session = await api.session(context={"strategy": strategy})
    await api.append(session, CONTRACT, "Read.", *talk(70))
    await api.settled(session)
    assert (await api.context(session, "Now proofread the original."))["context"]["verbatim"] == [[1, 143]]
    assert not model.requests


async def test_a_larger_budget_takes_back_what_was_folded(api):
    session = await long_chat(api, ALLERGY, "Noted.")
    report = (await api.context(session, "Go on.", context={"max_history_tokens": 32_000}))["context"]
    assert (report["verbatim"], report["summary_version"]) == ([[1, 143]], None)


async def test_a_statement_is_kept_for_a_turn_that_shares_no_word_with_it(api):
    for context in (ROOMY, SMALL):
        session = await long_chat(api, ALLERGY, "Noted.", context=context)
        first = (await api.context(session, "A pad thai recipe, quickly."))["messages"][0]
        assert first["content"].startswith("<earlier>")
        assert ALLERGY in first["content"]


async def test_kept_words_change_only_at_a_fold_and_four_exchanges_always_stay(api, model):
    session = await long_chat(api, ALLERGY, "Noted.", context={"max_history_tokens": 4000})
    heads = []
    for text in talk(24)[1::2]:
        model.say(text)
        report = (await api.turn(session, "Could you describe the next one?"))["context"]
        heads.append((report["summary_version"], str(report["kept"])))
        assert report["verbatim"][-1][1] - report["verbatim"][-1][0] >= 8
        await api.settled(session)
    assert 1 < len(set(heads)) == len({version for version, _ in heads}) <= 7


async def test_words_are_kept_while_the_summary_is_missing(start):
    api = await start(worker=False)
    session = await api.session(context=ROOMY)
    await api.append(session, ALLERGY, "Noted.", *talk(70))
    assert ALLERGY in await sent(api, session, "A pad thai recipe, quickly.")


async def test_an_erased_statement_leaves_the_kept_words(api):
    session = await long_chat(api, ALLERGY, "Noted.")
    assert ALLERGY in await sent(api, session, "Go on.")
    await api.ok("DELETE", f"/v1/sessions/{session}/messages/{(await api.messages(session))[0]['id']}")
    assert "peanuts" not in await sent(api, session, "Go on.")


async def test_a_replaced_preference_is_not_kept(api):
    session = await long_chat(api, "Always answer in French.", "Oui.", "From now on answer in German.", "Ja.")
    text = await sent(api, session, "Go on.")
    assert (text.count("in German"), text.count("in French")) == (1, 0)


@pytest.mark.parametrize("asked", ["Now proofread the contract.", "Is anything in the contract unfair?"])
async def test_a_document_comes_back_whole_and_stays_while_it_is_talked_about(api, asked):
    session = await long_chat(api, *talk(3), CONTRACT, "Read.")
    assert CONTRACT not in await sent(api, session, "Go on.")
    for turn in (asked, "Which part is worst?", "Reword that, and keep the tone formal throughout."):
        assert CONTRACT in await sent(api, session, turn), turn
        await api.turn(session, turn)
    await api.append(session, *talk(4))
    assert CONTRACT not in await sent(api, session, "Go on.")


@pytest.mark.parametrize("asked", ["Rewrite merge_ranges with a loop.", "Why is merge_ranges slow?"])
async def test_code_that_the_assistant_wrote_comes_back_whole(api, asked):
    code = "def merge_ranges(spans):\n" + "\n".join(f"    step{n} = widen(spans, {n}) or None" for n in range(120))
    session = await long_chat(api, *talk(3), "I need overlapping spans joined.", code)
    assert code in await recalled(api, session, asked)


@pytest.mark.parametrize(
    ("older", "newer", "asked"),
    [
        ("My address is 4 Oak Street.", "We moved to Quarry Bank.", "Send it to my address."),
        ("Priya is our contact at the bindery.", "Priya quit, so ask Tomasz.", "Write to our bindery contact."),
        ("我的手机号是13800138000。", "换号了，以后打15912340987。", "把我的手机号写上。"),
    ],
)
async def test_the_newer_of_a_changed_fact_comes_with_the_older(api, older, newer, asked):
    others = [text for n in range(60) for text in (f"I never lend my tool number {n} out.", "Noted.")]
    session = await chat_with(api, older, "Noted.", *others[:60], newer, "Noted.", *others[60:])
    text = await quoted(api, session, asked)
    assert older in text
    assert newer in text


async def test_the_arguments_of_an_old_call_are_recalled(api, model):
    session = await api.session(context=SMALL)
    model.say(Answer(tool_calls=[tool_call("book_table", {"place": "Brunella", "party": 7})]))
    await api.turn(session, "Sort out Friday.")
    await api.turn(session, messages=[{"role": "tool", "tool_call_id": "call_1", "content": "done"}])
    await api.append(session, *talk(10))
    assert 'book_table({"place":"Brunella","party":7})' in await recalled(api, session, "Ring Brunella for me.")
