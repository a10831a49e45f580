from random import Random

import numpy as np

from service.cache.agreement import learn
from service.cache.analysis import analyse, answer_terms, hash_terms
from service.cache.error_rate import Tally
from service.evaluation.cache import with_boilerplate
from service.search.vectors import VectorIndex
from tests.cache import desk


def unit(vectors):
    return (vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)).astype(np.float32)


def agreement_among(answer):
    """For pairs of the desk's questions: how their answers agree within one topic, and across two."""
    random = Random(1)
    asked, topics = zip(*desk.questions(), strict=True)
    said = [answer_terms(answer(question, topic, random), question) for question, topic in desk.questions()]
    vectors = unit(np.stack([desk.embed(question) for question in asked]))
    agrees = learn(vectors, [hash_terms(analyse(question).content) for question in asked], said).between(said)
    same = np.array(topics)[:, None] == np.array(topics)
    return agrees[same & ~np.eye(len(asked), dtype=bool)], agrees[~same]


def test_answers_agree_by_their_topic_and_not_by_their_boilerplate():
    within, across = agreement_among(
        lambda _, topic, r: f"{with_boilerplate(desk.TOPICS[topic], r)} Ref {r.randrange(10**6)}"
    )
    assert np.mean(within > 0.5) > 0.8
    assert across.max() == 0


def test_chinese_answers_agree_in_the_same_way():
    about = dict(
        zip(
            desk.TOPICS,
            ("快递配送时段", "账单发票下载", "礼品折扣兑换", "硬件维修保障", "密码安全找回", "通知渠道偏好"),
            strict=True,
        )
    )
    frames = ("您好，关于{}，请打开应用。", "感谢咨询！{}的说明见帮助中心。", "{}由客服团队处理，祝您愉快。")
    within, across = agreement_among(lambda _, topic, random: random.choice(frames).format(about[topic]))
    assert np.mean(within > 0.5) > 0.8
    assert across.max() == 0


def test_answers_that_only_quote_the_question_or_are_all_alike_are_no_evidence():
    for answer in (lambda question, *_: f"You asked: {question}", lambda *_: "Please call our hotline."):
        assert agreement_among(answer)[0].max() == 0


def test_a_large_index_finds_the_nearest_and_lets_entries_leave():
    random = np.random.default_rng(0)
    vectors = unit(random.normal(size=(6000, 100)))
    index = VectorIndex(100, approximate=True)
    index.add(np.arange(6000), vectors)
    index.remove(np.array([0, 17]))
    for number in (1, 18, 5999):
        near = unit(vectors[number] + 0.6 * unit(random.normal(size=100)))
        found = index.nearest(near, 5)
        assert found[0] == number
        assert abs(index.vectors(found)[0] @ near - vectors[number] @ near) < 0.001
    assert 17 not in index.nearest(vectors[17], 5)


def test_the_rule_tightens_only_on_sure_evidence_and_never_shuts():
    assert Tally(0, 1, 0).tightening(0.02) == Tally(97, 3, 0).tightening(0.02) == 0
    assert 0 < Tally(90, 10, 0).tightening(0.02) < Tally(80, 20, 0).tightening(0.02) < 1
    assert Tally(0, 1000, 0).tightening(0.02) < 1
