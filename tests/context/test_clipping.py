"""What is left of a message that is too large, by what its text is."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.context.clipping import clip
from service.context.landmarks import landmarks_of
from service.context.reasons import upgraded
from service.context.replay import replay
from tests.context.scenes import COUNTER, assistant, built, call, result, stored, user, words

LOG_LINES = [f"2026-03-01T10:{n // 60:02}:{n % 60:02} INFO compiled unit {n} of the project" for n in range(3000)]


def clipped(body, cap, seq=7):
    short = clip(*stored([body], seq), cap, COUNTER)
    assert short.tokens == COUNTER.message(short.body) <= cap
    return short


def photo(detail="high"):
    return {"type": "image_url", "image_url": {"url": "https://example.com/photo.png", "detail": detail}}


@pytest.mark.parametrize("cap", [200, 2000])
@pytest.mark.parametrize("wrap", [str, lambda log: json.dumps({"output": log, "exit_code": 1})], ids=["plain", "json"])
def test_a_log_keeps_its_head_tail_errors_and_rare_identifiers(cap, wrap):
    lines = LOG_LINES.copy()
    lines[1200], lines[1900] = "ld: error: undefined symbol main", "wrote build/app_v2.bin"
    text = clipped(result("a", wrap("\n".join(["Building", *lines, "Done in 9 s"]))), cap).body["content"]
    for expected in ("Building", "Done in 9 s", lines[1200], "build/app_v2.bin", "of message 7"):
        assert expected in text


def test_the_mark_and_the_spans_say_which_characters_are_shown():
    log = "\n".join([*LOG_LINES[:500], "ValueError: no such account", *LOG_LINES[500:]])
    short = clipped(result("a", log), 400)
    (_, head), error, (tail, _) = short.shown
    assert short.body["content"].startswith(f"{log[:head]}\n[clipped: characters {head}-{tail} of message 7\n")
    assert short.body["content"].endswith(f"]\n{log[tail:]}")
    assert log[slice(*error)] == "ValueError: no such account"


def test_json_still_parses_and_keeps_its_shape_and_identifiers():
    orders = [{"id": f"ORD-{n:04}", "note": words(40), "total": 10**20 + n} for n in range(30)]
    text = json.dumps({"orders": orders[:15], "cursor": "next_page_2", "has_more": True}, indent=2)
    short = json.loads(clipped(result("a", text), 500).body["content"])
    assert (short["cursor"], short["has_more"]) == ("next_page_2", True)
    assert (short["orders"][0]["id"], short["orders"][0]["total"]) == ("ORD-0000", 10**20)
    assert short["orders"][-1] == f"… {16 - len(short['orders'])} more"
    assert all(order["id"] in str(short) for order in orders[:15])
    assert "message 7" in short["clipped"]


@pytest.mark.parametrize("dump", [json.dumps, lambda rows: "\n".join(" ".join(each.values()) for each in rows)])
def test_the_one_row_unlike_the_others_is_kept(dump):
    rows = [{"id": f"ORD-{n:04}", "status": "lost" if n == 137 else "delivered"} for n in range(300)]
    assert re.search(r"ORD-0137\W+(status\W+)?lost", clipped(result("a", dump(rows)), 150).body["content"])


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab_1 \n"\\]字😀', max_size=400),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text('k"}', max_size=4), inner, max_size=6),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(JSON, st.integers(40, 400), st.sampled_from([None, 1]), st.booleans())
def test_any_json_stays_json_as_a_result_or_as_arguments(value, cap, indent, escaped):
    text = json.dumps({"value": value, "rest": words(500)}, indent=indent, ensure_ascii=escaped)
    assert "clipped" in json.loads(clipped(result("a", text), cap).body["content"])
    (made,) = clipped(call("a", arguments=text), cap).body["tool_calls"]
    assert "clipped" in json.loads(made["function"]["arguments"])


@pytest.mark.parametrize("text", ["[" * 5000 + "]" * 5000, "[" * 900 + '"x"' + "]" * 900, '{"cut off": "' + words(900)])
def test_deep_or_broken_json_is_still_clipped(text):
    assert "message 7" in clipped(result("a", text), 100).body["content"]


def test_a_custom_tools_input_is_clipped():
    patch = {"id": "a", "type": "custom", "custom": {"name": "apply_patch", "input": words(3000)}}
    short = clipped({"role": "assistant", "content": None, "tool_calls": [patch]}, 100)
    assert "message 7" in short.body["tool_calls"][0]["custom"]["input"]


def test_source_code_and_empty_error_fields_are_not_errors():
    assert not landmarks_of('try:\n    go()\nexcept ValueError:\n    pass\n{"error": null}').errors


def test_a_photo_too_large_for_the_history_is_still_seen_in_low_detail():
    log = [user([{"type": "text", "text": "Look."}, photo()]), assistant("A car."), user("What colour is it?")]
    prompt = built(log, strategy="memory", history=8000)
    assert prompt.messages[1] == user([{"type": "text", "text": "Look."}, photo("low")])


def test_a_photo_that_cannot_fit_leaves_a_mark_and_one_that_can_outlasts_the_text():
    assert clipped(user([photo(), photo()]), 3000).body["content"] == [
        {"type": "text", "text": "\n[clipped: 1 attachment of message 7]"},
        photo("low"),
    ]
    assert clipped(user([{"type": "text", "text": words(9000)}, photo("low")]), 8000).body["content"][1] == photo("low")


def test_a_report_of_format_1_is_replayed_in_the_words_of_its_day():
    log = stored([user("go"), call("a"), result("a", words(900))])
    report = built(log, prompt=100).report
    old = {name: value for name, value in report.items() if name not in ("format", "reasons", "shown")}
    parts = replay(old, system=None, messages={each.id: each for each in log}, summary=None, counter=COUNTER)
    start, mark = parts["new"][-1]["content"].split("\n")
    assert mark == f"[clipped: {len(words(900)) - len(start)} more characters]"
    assert upgraded(old)["reasons"] == [[1, 3, "new"]]
