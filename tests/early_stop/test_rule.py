"""The rule alone. In these scripts `|` parts tokens, and `?` before one makes it unsure."""

import random

import pytest

from service.conversation.options import EarlyStopOptions
from service.conversation.replies import Chunk
from service.early_stop.rule import LOOK_AHEAD, EarlyStop


def chunks_of(script, unsure=-2.0):
    tokens = [(each.removeprefix("?"), unsure if each.startswith("?") else -0.01) for each in script.split("|")]
    return [Chunk({"content": text.replace("¦", "|")}, [{"token": text, "logprob": figure}]) for text, figure in tokens]


def text_of(chunks):
    return "".join(chunk.delta.get("content", "") for chunk in chunks)


def cut(chunks, **options):
    """The text of a stopped reply; None if it ran to its end, whole."""
    watch = EarlyStop(EarlyStopOptions(**{"min_tokens": 2} | options))
    passed = watch.feed(chunks)
    if not watch.stopped:
        passed += watch.rest()
    if watch.stopped:
        assert [chunk.finish_reason for chunk in passed if chunk.finish_reason] == ["low_confidence"]
        return text_of(passed)
    assert text_of(passed) == text_of(chunks)
    return None


MORE = "| more" * 40
DOUBT = "|? a|? b|? c"


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (f"It| is| Paris|.| Also{DOUBT}{MORE}", "It is Paris."),
        (f"It| is| Paris|.\n\n|Also{DOUBT}{MORE}", "It is Paris."),
        (f'He| said| "|go|."{DOUBT}{MORE}', 'He said "go."'),
        (f"It| is{DOUBT}| I| think|!| And{MORE}", "It is a b c I think!"),
        (f"It| is{DOUBT}| 3|.|14| Dr|.| Wu|.| And{MORE}", "It is a b c 3.14 Dr. Wu."),
        (f"It| is{DOUBT}| J|.| e|.g|.| so|.| And{MORE}", "It is a b c J. e.g. so."),
        (f"Steps|:\n|1|.| Mix|\n|2|.{DOUBT}{MORE}", "Steps:\n1. Mix"),
        (f"It| is{DOUBT}|at|s{MORE}", "It is a b cats"),
        ("首都|是|北京|。|?也许|?还|?有" + "|字" * 40, "首都是北京。"),
        ("首都|是|北京|。我|?猜|?还|?有" + "|字" * 40, "首都是北京。"),
        ("他|说|?“|?也许|?是|吧|！|”|然后" + "|字" * 40, "他说“也许是吧！”"),
        ("首都|?也许|?还|?有" + "|字" * 40, "首都也许还有"),
        (f"Run| it|:\n|```|\n|x|\n|```|\n|Then{DOUBT}{MORE}", "Run it:\n```\nx\n```"),
    ],
)
def test_it_ends_at_a_sentence_or_else_a_word(script, expected):
    assert cut(chunks_of(script)) == expected


@pytest.mark.parametrize(
    "script",
    [
        "It| is" + "|? a|? b| sure" * 20,
        f"See|:\n|``|`py|\n|x|.{DOUBT}|.\n|```sh|\n|y{DOUBT}{MORE}",
        f"See|:\n|~~~|\n|```|\n|x{DOUBT}{MORE}",
        f"See|:\n|````|\n|```|\n|x{DOUBT}{MORE}",
        f"See{DOUBT}|:\n|```|\n|x{MORE}",
        f"Run| `|ls{DOUBT}{MORE}",
        f"See|:\n\n|    x{DOUBT}{MORE}",
        f"See|:\n|¦ x{DOUBT}{MORE}",
        f'Here|:| {{"|k|":| "{DOUBT}|.| X{MORE}',
        f' [|"|k{DOUBT}|.| X{MORE}',
    ],
)
def test_it_leaves_short_doubts_code_and_data(script):
    assert cut(chunks_of(script)) is None


@pytest.mark.parametrize(
    ("ending", "expected"), [("", ""), ("|ats| and| so", "ats"), ("| I| think|.", " I think."), ("|吧|。", "吧。")]
)
def test_a_stop_that_is_due_is_made_though_the_stream_ends_first(ending, expected):
    chunks = chunks_of(f"It| is{DOUBT}{ending}")
    assert cut([*chunks, Chunk({}, None, "stop")]) == "It is a b c" + expected
    chunks[-1].finish_reason = "stop"
    assert cut(chunks) == "It is a b c" + expected


def test_the_settings_decide():
    script = f"Yes|.{DOUBT}|.{MORE}"
    assert cut(chunks_of(script)) == "Yes."
    assert cut(chunks_of(script), min_tokens=4) == "Yes. a b c."
    assert cut(chunks_of(script), min_tokens=16) is None
    assert cut(chunks_of(script), patience=4) is None
    assert cut(chunks_of(script), threshold=0.1) is None
    assert cut(chunks_of(script, unsure=-9999)) is None


def test_tool_calls_and_thinking_are_never_cut():
    doubts = [{"token": "x", "logprob": -3}] * 50
    call = Chunk({"tool_calls": [{"index": 0, "function": {"arguments": "{"}}]}, doubts)
    assert cut([*chunks_of(f"I| will{DOUBT}"), call, *chunks_of(DOUBT + MORE)]) is None
    assert cut([Chunk({"reasoning_content": "Hm"}, doubts), *chunks_of("Yes" + MORE)]) is None


def test_any_grouping_gives_the_same_text_and_little_is_held():
    chance = random.Random(6)
    words = [" one", " two", "s", ".", "。", "。我", "字", "\n", " ", "`", '"', "!"]
    stops = 0
    for _ in range(300):
        chunks = chunks_of("|".join(chance.choice(("", "?")) + chance.choice(words) for _ in range(60)))
        expected = cut(chunks)
        stops += expected is not None
        assert expected is None or (expected.strip() and text_of(chunks).startswith(expected))
        joined = Chunk({"content": text_of(chunks)}, [chunk.logprobs[0] for chunk in chunks])
        assert cut([joined]) == expected
        watch, passed = EarlyStop(EarlyStopOptions(min_tokens=2)), []
        for fed, chunk in enumerate(chunks, 1):
            passed += watch.feed([chunk])
            if watch.stopped:
                assert text_of(passed) == expected
                break
            assert fed - len(passed) <= LOOK_AHEAD + 5
    assert stops > 100
