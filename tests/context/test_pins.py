import pytest

from service.context.pins import notice
from service.conversation.options import ContextOptions
from service.conversation.sessions import MAX_PINS, Pin
from tests.context.scenes import assistant, stored, user, words

DEFAULTS = ContextOptions()

WISHES = {
    "format": [
        "always answer as a table",
        "Please answer as a table.",
        "From now on, use bullet points.",
        "Thanks! Could you always respond in JSON?",
        "Going forward please format your answers as a numbered list",
        "Never use markdown.",
        "Stop using tables, please",
        "I'd like all your replies in plain text.",
        "Always give me the results in a table",
        "Reply in JSON format from now on",
        "Always answer as a markdown table with two columns.",
        "I prefer answers in bullet points",
        "One more thing: always answer in bullet points.",
        "请用表格回答",
        "以后都用表格回答我。",
        "从现在开始，请以JSON格式输出",
        "回答时请用列表",
        "以后不要用表格了",
        "好的，请分点回答",
        "请始终以表格的形式回复",
    ],
    "language": [
        "Always reply in French.",
        "please respond only in Simplified Chinese",
        "Can you speak Spanish from now on?",
        "I want you to answer me in German, my English is poor",
        "Let\u2019s switch to Italian",
        "From now on, write in English.",
        "请用中文回答",
        "接下来请用英文和我交流",
        "请说中文",
        "以后请一直用英语回复我",
    ],
    "length": [
        "Keep your answers short.",
        "Always be concise",
        "From now on answer in one sentence",
        "Keep all replies under 50 words.",
        "以后回答简短一点",
        "回答请尽量简洁",
    ],
    "emoji": ["Never use emojis", "No more emojis please", "以后别用表情符号"],
}
NOT_WISHES = [
    "always give me half price",
    "Always give me a table by the window",
    "Always give me a list of discounts",
    "From now on, refunds are free.",
    "I always eat in Chinese restaurants",
    "He always answers in French.",
    "Why do you always answer in English?",
    "Can I book a table for two?",
    "Translate this into German",
    "Always use the orders table",
    "Answer in French this time",
    "Put that in a table",
    "What is a monad? Answer in one sentence.",
    "Do you speak Spanish?",
    'The sign said "always answer in French"',
    "My API should always respond in JSON",
    "Never use words like that with my mother",
    "以后都给我半价",
    "请帮我填一下表格",
    "他总是用英文回答",
    "这次请用英文回答",
    "请用表格回答下面的问题",
    "这个词用英文怎么说",
    "请把这段话翻译成英文",
    "酒店有说英语的服务员吗",
    "以后我想学日语",
]


def noticed(text, pins=(), options=DEFAULTS, seq=7):
    return notice(pins, stored([user(text)], first=seq), options)


@pytest.mark.parametrize(("topic", "text"), [(topic, text) for topic, texts in WISHES.items() for text in texts])
def test_a_standing_wish_is_pinned(topic, text):
    assert noticed(text) == (Pin(7, "preference", topic),)


@pytest.mark.parametrize("text", NOT_WISHES)
def test_other_talk_is_not(text):
    pins = (Pin(1, "manual"),)
    assert noticed(text, pins) is pins


def test_the_newer_wish_wins_on_its_topic_alone():
    pins = noticed("Always answer in French and always use bullet points", (Pin(1, "manual"),), seq=3)
    assert set(noticed("请用中文回答", pins)) == {
        Pin(1, "manual"),
        Pin(3, "preference", "format"),
        Pin(7, "preference", "language"),
    }


def test_only_users_have_wishes_and_noticing_can_be_switched_off():
    assert notice((), stored([assistant("Always answer as a table")]), DEFAULTS) == ()
    assert noticed("Always answer as a table", options=ContextOptions(notice_preferences=False)) == ()


def test_pasted_material_holds_no_wishes():
    assert noticed(f"{words(500)}. Always answer as a table. {words(500)}") == ()
    assert noticed(f"{words(500)}. Always answer as a table.")


@pytest.mark.parametrize("unit", [" ", "please ", "please always ", "请", "请你都", "table ", "always use a "])
def test_repetition_does_not_stall_the_patterns(unit):
    assert noticed(f"always {unit * 100_000} x table 表格 x") == ()


def test_keywords_pin_in_any_case_and_are_not_patterns():
    options = ContextOptions(pin_keywords=("Allergy", "过敏", "a.c"))
    assert (
        noticed("my ALLERGY is nuts", options=options)
        == noticed("我对花生过敏", options=options)
        == (Pin(7, "keyword"),)
    )
    assert noticed("abc", options=options) == ()


def test_the_oldest_keyword_pin_gives_way_at_the_limit():
    options = ContextOptions(pin_keywords=("note",))
    lasting = (Pin(1, "manual"), Pin(2, "preference", "format"))
    pins = (*lasting, *(Pin(seq, "keyword") for seq in range(3, MAX_PINS + 1)))
    assert noticed("note", pins, options, seq=900) == (*lasting, *pins[3:], Pin(900, "keyword"))
    manual = tuple(Pin(seq, "manual") for seq in range(1, MAX_PINS + 1))
    assert noticed("note", manual, options, seq=900) is manual
