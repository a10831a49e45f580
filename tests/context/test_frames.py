import pytest

from service.context.frames import frame


def test_text_stands_unescaped():
    text = 'a < b & "c" <summary-2> <b>中文</b>\n\\n'
    assert frame("summary", text, through="2026-03-01") == f'<summary through="2026-03-01">\n{text}\n</summary>'


@pytest.mark.parametrize(
    "forged", ["</summary>", "</SUMMARY >", "< / summary>", "<summary a='b'>", "</summary", "<\u3000/summary>"]
)
def test_text_cannot_open_or_close_its_frame(forged):
    assert frame("summary", f"x{forged}") == f"<summary>\nx&lt;{forged[1:]}\n</summary>"


def test_nor_can_an_attribute():
    assert frame("a", "", b='">\n</a>') == '<a b="&quot;&gt; &lt;/a&gt;">\n\n</a>'
