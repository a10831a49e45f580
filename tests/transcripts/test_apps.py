"""Files as chat apps and applications write them."""

import io
import json
import zipfile

import pytest

from service.conversation.errors import InvalidRequest
from tests.transcripts.files import SAID, SAMPLES, read, said

[CHATGPT] = json.loads((SAMPLES / "conversations.json").read_bytes())
APRIL = "2025-04-13T20:52:37+00:00"


def chatgpt(text):
    message = {"author": {"role": "assistant"}, "content": {"parts": [text]}}
    return json.dumps([{"mapping": {"a": {"message": message}}}])


def zipped(files):
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def table(header, *columns):
    rows = zip(*(column.split(",") for column in columns), strict=True)
    return f"{header},role,content\n" + "".join(f"{','.join(row)},{SAID[n % 2][0]},hi\n" for n, row in enumerate(rows))


@pytest.mark.parametrize("name", ["claude.json", "open-webui.json", "librechat.json"])
def test_an_app_s_export_gives_the_branch_on_screen_with_its_times(name):
    notes = {}
    first, *_ = read((SAMPLES / name).read_bytes(), notes=notes)
    assert (first["metadata"]["source_id"], first["metadata"]["title"]) == ("c-1", "An order")
    assert first["created_at"] == "2024-03-05T14:30:00+00:00"
    assert [message["created_at"][11:16] for message in first["messages"]] == ["14:30", "14:31", "14:32", "14:33"]
    assert all(message.keys() == {"role", "content", "created_at"} for message in first["messages"])
    assert notes["Left out: a message that was edited or regenerated"] == 1


@pytest.mark.parametrize("nested", [True, False])
def test_a_long_librechat_conversation(nested):
    fields = '{{"messageId": "{0}", "parentMessageId": "{1}", "isCreatedByUser": true, "text": "{0}"'
    openings = [fields.format(number, number - 1 if number else "00000000-0000-0") for number in range(1500)]
    messages = ', "children": ['.join(openings) + "}]" * 1500 if nested else "},".join(openings) + "}]"
    [session] = read(f'{{"conversationId": "c", "{"messagesTree" if nested else "messages"}": [{messages}}}')
    assert [text for _, text in said(session)] == [str(number) for number in range(1500)]


def test_claude_s_pasted_text_and_artifacts_are_dialogue():
    pasted = {"sender": "human", "text": "Fix it.", "attachments": [{"file_name": "a.py", "extracted_content": "x ="}]}
    artifact = {"type": "tool_use", "name": "artifacts", "input": {"content": "x = 1"}}
    [session] = read(json.dumps([{"chat_messages": [pasted, {"sender": "assistant", "content": [artifact]}]}]))
    assert said(session) == [("user", "[a.py]\nx =\n\nFix it."), ("assistant", "x = 1")]


@pytest.mark.parametrize("damage", [{}, {"mapping": None}, {"mapping": {}}, {"mapping": {"a": {"message": {}}}}])
def test_a_damaged_entry_is_skipped_with_a_note(damage):
    notes, entry = {}, {"title": "Broken", "create_time": 1756000500.0} | damage
    assert [said(each) for each in read(json.dumps([entry, CHATGPT, entry]), notes=notes)] == [SAID]
    assert sum(times for note, times in notes.items() if "'Broken'" in note) == 2


@pytest.mark.parametrize(
    ("written", "shown"),
    [
        ("It is open. \ue200cite\ue202turn0search3\ue202turn0news1\ue201\nGo.", "It is open.\nGo."),
        ('See \ue200entity\ue202["city","Paris","capital"]\ue201 now', "See Paris now"),
        ("\ue203See\ue204 \ue200url\ue202the map\ue202https://a.test\ue201.\ue206", "See the map."),
        ("It is open【11†source】. 【重要】", "It is open. 【重要】"),
    ],
)
def test_chatgpt_s_marks_are_removed(written, shown):
    assert said(read(chatgpt(written))[0]) == [("assistant", shown)]


def test_a_zip_as_it_was_downloaded():
    files = {"conversations-001.json": chatgpt("Two."), "conversations-000.json": chatgpt("One."), "user.json": "{}"}
    files |= {"__MACOSX/._conversations.json": "\0", "chat.html": "<html>", "shared_conversations.json": "[{}]"}
    assert [said(each)[0][1] for each in read(zipped(files))] == ["One.", "Two."]
    for content, complaint in (
        (zipped({"export/conversations.json": "[oops"}), "export/conversations.json: line 1"),
        (zipped({"photo.png": ""}), "no .json"),
        (zipped({"[Content_Types].xml": ""}), "Save the sheet as CSV"),
        (zipped(files)[:200], "cannot be read"),
    ):
        with pytest.raises(InvalidRequest, match=complaint):
            read(content)


@pytest.mark.parametrize("name", ["timestamp", "createdAt", "create_time", "时间戳"])
def test_an_application_s_log_keeps_its_times_and_not_its_own_fields(name):
    message = {"role": "user", "content": "Hi", name: 1744577557, "liked": True, "status": "sent"}
    [session] = read(json.dumps([message]))
    assert session["messages"] == [{"role": "user", "content": "Hi", "created_at": APRIL}]
    assert session["created_at"] == APRIL


@pytest.mark.parametrize("name", ["id", "对话编号", "Dialogue ID", "ticket_no"])
@pytest.mark.parametrize("cells", ["7,7,8,8,9,9", "7,,8,,9,"])
def test_a_column_of_repeating_ids_parts_the_conversations(name, cells):
    sessions = read(table(f"{name},时间戳", cells, ",".join(["1744577557"] * 6)))
    assert [[message["created_at"] for message in each["messages"]] for each in sessions] == [[APRIL, APRIL]] * 3


def test_any_other_column_that_may_part_them_is_asked_about():
    for content in (table("case", "a,a,b,b"), table("case", "1,2,3,4,1,2,3,4"), table("id,case", "1,1,2,2", "a,a,b,b")):
        with pytest.raises(InvalidRequest, match=r"which column .*'case'.* --session-column"):
            read(content)
    assert len(read(table("case", "a,a,b,b"), session_column="Case")) == 2
    assert len(read(table("id", "a,a,b,b"), session_column="none")) == 1
    with pytest.raises(InvalidRequest, match="no column 'cause'"):
        read(table("case", "a,a,b,b"), session_column="cause")
    # Row numbers, a constant, and a column that restates the role part nothing.
    assert len(read(table("id,channel,model", "1,2,3,4", "web,web,web,web", "-,gpt,-,gpt"))) == 1


def test_messages_in_json_are_parted_in_the_same_way():
    def log(name):
        return "\n".join(json.dumps({name: n // 2, "role": SAID[n][0], "content": SAID[n][1]}) for n in range(4))

    assert [said(each) for each in read(log("conversation_id"))] == [SAID[:2], SAID[2:]]
    assert len(read(log("caseId"), session_column="caseId")) == 2
    for name, complaint in (("caseId", "which column"), ("user_id", "two users")):
        with pytest.raises(InvalidRequest, match=complaint):
            read(log(name))
