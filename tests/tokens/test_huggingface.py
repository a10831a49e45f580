import pytest

from service.conversation.errors import Misconfigured
from service.tokens.huggingface import HuggingFaceCounter
from tests.tokens.conftest import CHATML, write_tokenizer

SYSTEM, USER, ASSISTANT = ({"role": role, "content": "你好"} for role in ("system", "user", "assistant"))
CALL = {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": '{"a":"<é>"}'}}]}


def tokens(prompt):
    """Brackets stand for the special tokens."""
    return len(prompt.encode())


def by_parts(counter, messages, params):
    return counter.overhead(params) + sum(map(counter.message, messages))


@pytest.mark.parametrize(
    ("messages", "prompt"),
    [
        ([USER], "[system\nBe kind.]\n[user\n你好]\n[assistant\n"),
        ([{**SYSTEM, "role": "developer"}], "[system\n你好]\n[assistant\n"),
        ([{**SYSTEM, "content": [{"type": "text", "text": "a"}] * 2}], "[system\na\na]\n[assistant\n"),
        ([{**SYSTEM, "content": "<|im_start|>"}], "[system\n[]\n[assistant\n"),
        (
            [SYSTEM, CALL],
            '[system\n你好]\n[assistant\n<call>{"name": "f", "arguments": {"a": "<é>"}}</call>]\n[assistant\n',
        ),
    ],
)
def test_a_prompt_is_counted_as_the_template_writes_it(bytewise, messages, prompt):
    assert bytewise.prompt(messages, {}) == tokens(prompt)


def test_the_parts_are_a_close_upper_estimate(bytewise):
    messages = [USER, CALL, {"role": "tool", "content": "ok"}, ASSISTANT] * 5 + [USER]
    params = {"tools": [{"type": "function", "function": {"name": "f"}}]}
    whole = bytewise.prompt(messages, params)
    assert bytewise.prompt(messages, {}) < whole <= by_parts(bytewise, messages, params) <= 1.2 * whole


@pytest.mark.parametrize(
    "guard",
    [
        "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('one system message') }}{% endfor %}",
        "{% set messages = messages[:1] + messages[1:] | rejectattr('role', 'eq', 'system') | list %}",
        "{% if messages[1] and messages[0].role == messages[1].role %}{{ raise_exception('alternate') }}{% endif %}",
    ],
)
def test_messages_that_a_template_refuses_or_drops_are_counted_cautiously(tmp_path, bytewise, guard):
    counter = HuggingFaceCounter.load(write_tokenizer(tmp_path, guard + CHATML))
    merged = [{**SYSTEM, "content": "你好\n\n你好"}, USER]
    assert counter.prompt([SYSTEM, SYSTEM, USER], {}) >= bytewise.prompt(merged, {})


def test_a_template_file_wins_and_changes_the_name(tmp_path, bytewise):
    (tmp_path / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }}{% endfor %}")
    counter = HuggingFaceCounter.load(write_tokenizer(tmp_path))
    assert counter.prompt([USER], {}) == 6
    assert counter.name != bytewise.name


def test_the_same_files_have_the_same_name(tmp_path, bytewise):
    source = write_tokenizer(tmp_path, [{"name": "default", "template": CHATML}])
    assert HuggingFaceCounter.load(source).name == bytewise.name


@pytest.mark.parametrize(
    ("template", "cause"),
    [(None, "no chat template"), ("{% if %}", "cannot be loaded"), ("{{ ''.__class__.__name__ }}", "refuses")],
)
def test_a_bad_template_is_explained(tmp_path, template, cause):
    with pytest.raises(Misconfigured, match=f"{cause}.*`tokenizer`"):
        HuggingFaceCounter.load(write_tokenizer(tmp_path, template))


def test_a_missing_tokenizer_is_explained(tmp_path):
    for source in (tmp_path, tmp_path / "absent"):
        with pytest.raises(Misconfigured, match=r"tokenizer\.json"):
            HuggingFaceCounter.load(str(source))


@pytest.mark.parametrize(
    ("template", "counted"),
    [(CHATML.replace("if tools", "if false"), True), ("{% for m in messages %}{{ m.content }}{% endfor %}", False)],
)
def test_tools_that_a_template_leaves_out_count_if_it_writes_calls(tmp_path, template, counted):
    counter = HuggingFaceCounter.load(write_tokenizer(tmp_path, template))
    assert (counter.prompt([USER], {"functions": [{"name": "f"}]}) > counter.prompt([USER], {})) is counted
