import json
import random

import pytest

from service.conversation.errors import InvalidRequest
from tests.transcripts.files import SAID, SAMPLES, read, said

TABLE = (SAMPLES / "table.csv").read_text("utf-8")
ONE_SESSION = ("messages.json", "conversations.json", "librechat.json")
HI = '{"role": "user", "content": "hi"}'


@pytest.mark.parametrize("name", sorted(path.name for path in SAMPLES.iterdir()))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_format_is_told_from_its_content(name, encoding):
    first, *others = read((SAMPLES / name).read_text("utf-8").encode(encoding))
    assert said(first) == SAID
    assert [said(other) for other in others] == ([] if name in ONE_SESSION else [SAID[:2]])
    assert first.get("system") == (None if name in ("table.csv", "conversations.json", "claude.json") else "Be brief.")


def test_chatgpt_gives_the_branch_on_screen_and_says_what_it_leaves_out():
    notes = {}
    [session] = read((SAMPLES / "conversations.json").read_bytes(), notes=notes)
    assert session["metadata"] == {"source_id": "c-1", "title": "An order"}
    assert session["messages"][1]["created_at"] == "2024-03-05T14:31:00+00:00"
    assert notes == {
        "Left out: an image or file": 1,
        "Left out: the app's own tool use, reasoning or custom instructions": 2,
        "Left out: a message that was edited or regenerated": 1,
    }


@pytest.mark.parametrize(
    ("text", "lengths"),
    [
        (f"{HI}\n\n{HI}\n", [2]),
        (f"[{HI}]\n[{HI}, {HI}]", [1, 2]),
        (f"[[{HI}], [{HI}]]", [1, 1]),
        (f'{{"object": "list", "data": [{HI}, {HI}], "has_more": false}}', [2]),
        (f'{{"conversations": [{{"messages": [{HI}]}}, {{"messages": []}}]}}', [1, 0]),
    ],
)
def test_json_layouts(text, lengths):
    assert [len(session["messages"]) for session in read(text)] == lengths


def test_fields_may_follow_the_messages_and_a_foreign_model_is_only_a_label():
    [session] = read(f'{{"messages": [{HI}], "model": "vicuna", "user": 17, "context": "not settings"}}')
    assert (session["user"], session["metadata"]) == ("17", {"source_model": "vicuna"})
    assert not session.keys() & {"model", "context"}


def test_values_that_straddle_reads_and_broken_surrogates():
    texts = [f"{'好' * random.Random(size).randrange(40_000)}\0\u2028😀" for size in range(30)]
    messages = [{"role": "user", "content": text} for text in (*texts, "hi \ud83d")]
    assert [text for _, text in said(read(json.dumps(messages))[0])] == [*texts, "hi \ufffd"]


def test_sharegpt_tool_calls_are_paired_with_their_results():
    call = json.dumps({"name": "track", "arguments": {"order": 48213}})
    entries = [{"from": "function_call", "value": call}, {"from": "observation", "value": "Shipped."}]
    asked, result = read(json.dumps({"conversations": entries}))[0]["messages"]
    assert asked["tool_calls"][0]["function"] == {"name": "track", "arguments": '{"order":48213}'}
    assert (result["role"], result["tool_call_id"]) == ("tool", asked["tool_calls"][0]["id"])


@pytest.mark.parametrize(
    "content",
    [
        TABLE.encode("gbk"),
        "Chats of March,,,\n\n" + TABLE + ",,,\n\n",
        TABLE.replace("session,role,content,created_at", "Conversation ID,ROLE,Text,Timestamp"),
        TABLE.replace("session,role,content,created_at", "会话,角色,内容,时间").replace(",user,", ",用户,"),
        TABLE.replace("a1,assistant", ",Assistant"),
    ],
)
def test_tables_as_people_save_them(content):
    assert read(content) == read(TABLE)


def test_delimiters_mixed_sessions_and_encodings():
    one, two = read("sep=;\r\nchat;role;content\r\n1;user;a, b\r\n2;user;c\r\n1;assistant;'=d\r\n")
    assert (said(one), said(two)) == ([("user", "a, b"), ("assistant", "'=d")], [("user", "c")])
    english = "I would like to send this back, as it is not what I ordered. " * 9
    for text, encoding in [
        ("退货", "gbk"),
        (f"{english}好的", "gbk"),
        (f"{english}it’s", "cp1252"),
        ("Grüße, café", "cp1252"),
        ("😀 §§ \x1b[0m", "utf-8"),
    ]:
        assert said(read(f"role\tcontent\nuser\t{text}\n".encode(encoding))[0]) == [("user", text)]
    assert said(read("role,content\nuser,謝謝".encode("big5"), encoding="big5")[0]) == [("user", "謝謝")]


def times(*cells, **options):
    rows = "".join(f'user,hi,"{cell}"\n' for cell in cells)
    return [message["created_at"] for message in read("role,content,time\n" + rows, **options)[0]["messages"]]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-25T22:30:00+08:00",
        "2024/3/25 14:30",
        "25.03.2024 14:30",
        "3/25/24 2:30 PM",
        "March 25, 2024 2:30 pm",
        "25-Mar-2024 14:30",
        "Mon Mar 25 2024 22:30:00 GMT+0800 (China Standard Time)",
        "2024年3月25日 下午2:30",
        "2024年3月25日 14时30分",
        "1711377000",
        "1711377000000.0",
        "45376.604166667",
    ],
)
def test_spellings_of_a_time(cell):
    assert times(cell) == ["2024-03-25T14:30:00+00:00"]


def test_a_date_is_never_guessed():
    with pytest.raises(InvalidRequest, match=r"line 2: .*--dates dmy for 2024-02-01 or --dates mdy for 2024-01-02"):
        times("01/02/2024")
    assert times("01/02/2024", order="mdy") == ["2024-01-02T00:00:00+00:00"]
    assert times("01/02/2024", "13/02/2024")[0] == "2024-02-01T00:00:00+00:00"
    assert times("2024-02-01 8:00", zone="Asia/Shanghai") == ["2024-02-01T00:00:00+00:00"]
    for cells in (["14:30"], ["March 2024"], ["2024-03-05 14:30 CST"], ["01 02 2024"]):
        with pytest.raises(InvalidRequest, match="cannot read the time"):
            times(*cells)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (f'[\n{HI},\n{{"role": "wizard", "content": "x"}}]', "line 3: message 2: 'wizard' is no role"),
        (f'[\n{HI},\n{{"role": "user",\n"content": oops}}]', "line 4: not valid JSON"),
        (f'{{"messages": [{HI}]}}\n{{"messages": [{HI},\n{{"messages": [{HI}]}}\n', "line 2: "),
        (f'{{"messages": [{HI}]}}\n{{"messages": [{HI}\n{{"messages": [{HI}]}}\n', "line 2: not valid JSON"),
        (f'[{HI},\n{{"role": "tool", "content": "x"}}]', "line 2: message 2: a tool message needs `tool_call_id`"),
        (f'{{"messages": [{HI}], "context": {{"strategy": "best"}}}}', "line 1: `context.strategy`"),
        ('{"mapping": {"a": {"parent": "a"}}, "current_node": "a"}', "line 1: .* loop"),
        ('{"prompt": "hi"}', "line 1: this is neither .* 'prompt'. Longtalk reads .* Claude"),
        ("[" * 100_000, "line 1: "),
        (f"[{HI},\n{HI[:-2]}é".encode("latin-1") + b'"}]', "line 2: this is not utf-8 text"),
        ('role,content\nuser,"two\nlines"\nuser,one, two\n', "line 4: more cells"),
        ('role,content\nuser,fine\nuser,"never closed\nuser,fine\n', "line 3: a quote is not closed"),
        ("who,what\nuser,hi\n", "line 1: .* role and content"),
        (b"PK\x03\x04", "Excel"),
        ("role,content\n", "no conversation"),
        ("", "empty"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_names_its_line_and_cause(content, complaint):
    with pytest.raises(InvalidRequest, match=complaint):
        read(content)


PIECES = [*(bytes([byte]) for byte in b'{}[]",:;\\\n\r\0\xff9'), b"null", b"\\ud83d", b"1e999", b"9" * 30, b"\xff\xfe"]
VALUES = [None, True, -1, 1e300, 2**70, "", "\0", "01/02/03", "9999-12-31T23:59-23:00", [], [[1]], [None], {}, {"a": 1}]


def with_other_bytes(raw, rng):
    at = rng.randrange(len(raw))
    return raw[:at] + rng.choice(PIECES) + raw[at + rng.choice((0, 1, 5, len(raw))) :]


def with_other_values(value, rng):
    if rng.random() < 0.03:
        return rng.choice(VALUES)
    if isinstance(value, dict):
        return {key: with_other_values(each, rng) for key, each in value.items() if rng.random() > 0.02}
    return [with_other_values(each, rng) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("path", sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(path):
    rng, raw, outcomes = random.Random(7), path.read_bytes(), set()
    for _ in range(400):
        damaged = with_other_bytes(raw, rng)
        if path.suffix == ".json" and rng.random() < 0.5:
            damaged = json.dumps(with_other_values(json.loads(raw), rng))
        try:
            read(damaged, rng.choice(("", path.suffix)))
            outcomes.add("read")
        except InvalidRequest:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_what_is_left_out_is_counted_past_the_first_twenty_kinds():
    notes, fields = {}, {f"field{number}": "x" for number in range(25)}
    read(json.dumps([{"role": "user", "content": "Hi", **fields}]).encode(), notes=notes)
    assert (len(notes), notes["Left out: other things"]) == (21, 5)
