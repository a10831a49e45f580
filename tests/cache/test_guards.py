import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.cache.agreement import Agreement
from service.cache.analysis import analyse, answer_terms, hash_terms
from service.cache.decision import Limits, Neighbour, decide
from service.cache.eligibility import is_self_contained
from service.cache.guards import conflict
from service.cache.normal_form import normalise
from tests.cache import unseen_pairs
from tests.cache.pairs import ALIKE, APART

VECTOR = np.ones(4, np.float32) / 2
ANSWER = hash_terms(["one", "answer"])
LEARNT = Agreement(ANSWER, np.ones(2, np.float32), usual=0.9, sample=2000)


def chosen(asked, *cached, agreement=None, similarity=1.0):
    """With an embedder that sees no difference at all."""
    neighbours = [Neighbour(q, similarity, VECTOR, q, hash_terms(analyse(q).content), ANSWER, False) for q in cached]
    return decide(asked, VECTOR, neighbours, agreement or Agreement(), Limits(0.72, 0.42))


@pytest.mark.parametrize(("one", "other"), APART)
def test_questions_that_differ_in_a_telling_word_share_no_answer(one, other):
    assert not chosen(one, other).hit
    assert not chosen(other, one).hit


@pytest.mark.parametrize(("one", "other"), APART)
def test_nor_do_they_when_many_agreeing_neighbours_stand_behind_the_first(one, other):
    for cached, asked in ((one, other), (other, one)):
        assert not chosen(asked, cached, f"Hello. {cached}", f"{cached} Thanks.", agreement=LEARNT).hit


@pytest.mark.parametrize(("one", "other"), ALIKE)
def test_a_plain_paraphrase_of_a_single_question_hits(one, other):
    assert chosen(one, other).reason == chosen(other, one).reason == "paraphrase"
    assert not chosen(one, other, similarity=0.75).hit


def test_pairs_that_the_lexicon_has_never_seen():
    """With an embedder that sees no difference at all."""
    apart = [pair[::way] for pair in unseen_pairs.APART + unseen_pairs.SUBTLY_APART for way in (1, -1)]
    assert [pair for pair in apart if chosen(*pair).hit] == []
    backed = [chosen(new, old, f"Hello. {old}", f"{old} Thanks.", agreement=LEARNT).hit for new, old in apart]
    assert sum(backed) <= 0.06 * len(apart)
    assert sum(chosen(*pair).hit for pair in unseen_pairs.ALIKE) >= 0.8 * len(unseen_pairs.ALIKE)


def test_a_neighbour_that_names_no_side_does_not_carry_an_answer_to_its_opposite():
    cached = ("How do I get alerts?", "How do I turn alerts on?", "Where do I turn on alerts today?")
    assert chosen("Can I turn on alerts today?", *cached, agreement=LEARNT).hit
    assert not chosen("How do I turn alerts off?", *cached, agreement=LEARNT).hit


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("How do I pay?", "  how  do i\tpay ?!  "),
        ("How do I pay?", "HOW DO I PAY"),
        ("Hi. Where is order 5?", "hi. where is order 5"),
        ("ｉＰｈｏｎｅ　１５ 多少钱？", "iPhone 15多少钱"),
        ("你好，怎么退货。", "你好, 怎么退货"),
        ("Where’s the café?", "where's the cafe\u0301"),
    ],
)
def test_exact_ignores_what_cannot_carry_meaning(one, other):
    assert normalise(one) == normalise(other)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        *(("2³", "23"), ("1 2", "12"), ("1.5", "15"), ("C#", "C"), ("?", "!"), ("Add 1, 200", "Add 1,200")),
        *(("Compute 5!", "Compute 5"), ("What is 5!?", "What is 5?"), ("Compute 5!!", "Compute 5!")),
        *(("Simplify n!", "Simplify n"), ("Round 0.9...", "Round 0.9"), ("计算5！", "计算5")),
        *(("It works?", "It works."), ("可以退货？", "可以退货。"), ("Run cd ..", "Run cd ."), ("Run cd ..", "Run cd")),
        *(("5 mW", "5 MW"), ("5 MW", "5 mw"), ("Mb to GB", "MB to GB"), ("Co is toxic", "CO is toxic")),
        *(("Tell me about Turkey", "Tell me about turkey"), ("Explain ls -R", "Explain ls -r")),
        *(("Who funds the WHO?", "Who funds the who?"), ("Write getUser", "Write getuser")),
        *(("if a:\n    b\nc", "if a:\n    b\n    c"), ('Count "a  b"', 'Count "a b"'), ("Fix f(a，b)", "Fix f(a,b)")),
        ("Translate: Go.", "Translate: Go!"),
    ],
)
def test_exact_keeps_all_else(one, other):
    assert normalise(one) != normalise(other)


@pytest.mark.parametrize(
    "text",
    [
        *("why?", "Yes", "And in Paris?", "What about Berlin?", "How much is it?", "Tell me more", "The second one"),
        *("What is my name?", "What did I order?", "Where do I live?", "How much?", "What is the price?"),
        *("How long is the warranty?", "Blue", "Combien ça coûte ?", "それはいくらですか、値段と送料"),
        *("为什么？", "那上海呢", "上海呢？", "这个多少钱", "我叫什么名字", "我的订单号是多少", "再说一遍", "好的"),
    ],
)
def test_a_question_that_leans_on_the_conversation_does_not_stand_alone(text):
    assert not is_self_contained(text)


@pytest.mark.parametrize(
    "text",
    [
        *("How do I reset my password?", "What is your refund policy?", "How long does it take to ship a sofa?"),
        *("What is the capital of France?", "怎么重置密码？", "退货的运费谁承担", "应该如何修改收货地址"),
    ],
)
def test_a_whole_question_stands_alone(text):
    assert is_self_contained(text)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(*[st.text(st.sampled_from("abI not to from 12$.-'到不一我的İſ\0😀"), max_size=30) | st.text(max_size=30)] * 2)
def test_any_text_is_read_and_never_conflicts_with_itself(one, other):
    assert conflict(analyse(one), analyse(one)) is None
    assert conflict(analyse(one), analyse(other)) in (None, "number", "name", "negation", "opposite", "direction")
    assert answer_terms(one, other).dtype == np.uint32
