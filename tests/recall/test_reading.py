"""Terms, passages, the index and queries: the parts that need no service."""

import random
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from service.recall.index import Index
from service.recall.passages import Batch, analyse
from service.recall.periods import periods_in
from service.recall.query import read_query
from service.search.splitting import size_of, split
from service.search.terms import terms_of
from tests.context.scenes import stored, user

TODAY = date(2024, 6, 12)


def terms(text):
    return set(terms_of(text))


@pytest.mark.parametrize(
    ("asked", "written"),
    [
        ("painting", "She PAINTED it"),
        ("buy", "I bought it"),
        ("ORD-48213", "order ord 48213’s late"),
        ("48213", "订单４８２１３到了"),
        ("博物馆", "我想去观复博物馆看看"),
        ("ホテル", "そのホテルは安い"),
        ("서울", "서울에서 왔어요"),
        ("Москва", "живу в москве"),
        ("umowa", "podpisałem umowę"),
        ("Vertrag", "des Vertrages"),
        ("réunions", "la reunion"),
        ("adresim", "adresine"),
        ("فندق", "في الفندق"),
        ("दुकान", "दुकानों में"),
        ("집을", "집에서 집은"),
        ("住所", "新住所はここ"),
        ("ประชุม", "เลื่อนการประชุมแล้ว"),
    ],
)
def test_forms_of_a_word_share_its_terms(asked, written):
    assert terms(asked) & terms(written)


@settings(derandomize=True, database=None, deadline=None)
@given(st.text("ab .\n。字😀", max_size=300), st.integers(4, 60))
def test_pieces_tile_the_text_within_their_size(text, most):
    pieces = [text[start:end] for start, end in split(text, most)]
    assert "".join(pieces) == text
    assert all(0 < size_of(piece) <= most for piece in pieces)


def test_a_cut_falls_between_sentences():
    text = "One two three. Four five six, seven. Eight nine."
    assert [text[start:end] for start, end in split(text, 25)] == [
        "One two three. ",
        "Four five six, seven. ",
        "Eight nine.",
    ]


def test_an_index_grown_in_steps_finds_what_a_scan_finds():
    chance = random.Random(0)
    texts = [" ".join(f"w{chance.randrange(300)}" for _ in range(chance.randrange(1, 30))) for _ in range(3000)]
    messages, index = stored(map(user, texts)), Index()
    for low, high in pairwise([0, 2700, *range(2702, 3001, 2)]):
        batch = analyse(messages[low:high])
        index = index.extended(Batch.from_bytes(batch.to_bytes(), len(batch.table)))
    assert 1 < len(index.segments) < 5
    assert index.count_through(2800) == 2800
    assert index.rows(np.array([5, 2999])).seq.tolist() == [6, 3000]
    for word in ("w0", "w77", "w299"):
        holders = [at for at, text in enumerate(texts) if word in text.split()]
        term = np.array(terms_of(word))
        assert index.head(2900).frequencies(term) == [sum(at < 2900 for at in holders)]
        found = index.postings(term, np.array([0, 2600]), np.array([100, 3000]))
        assert sorted(found.passage) == [at for at in holders if not 100 <= at < 2600]
        assert found.repeats.tolist() == [texts[at].split().count(word) for at in found.passage]
        assert sorted(index.newest_postings(term, 40).passage) == holders[-40:]
        assert sorted(index.head(2900).newest_postings(term, 40).passage) == [at for at in holders if at < 2900][-40:]


def test_priors_do_not_depend_on_how_an_index_grew():
    chance, minutes, messages = random.Random(0), 0, []
    for message in stored(
        user(chance.choice(["Noted.", "Which parcel goes to Oslo?", "I moved to Oslo now."])) for _ in range(200)
    ):
        minutes += chance.choice([1] * 40 + [90])
        messages.append(replace(message, created_at=message.created_at + timedelta(minutes=minutes)))
    grown = Index()
    for low, high in pairwise([0, 1, *sorted(chance.sample(range(2, 150), 30)), 150]):
        grown = grown.extended(analyse(messages[low:high]))
    grown = grown.cut(120).extended(analyse(messages[120:]))
    whole = Index().extended(analyse(messages)).priors()
    assert 32 < whole.since_pause.max() < 199
    assert 0 < whole.is_bare.sum() < sum(each.body["content"] == "Noted." for each in messages)
    np.testing.assert_allclose(grown.priors(), whole, atol=1e-5)


def test_a_huge_turn_is_read_at_its_ends():
    query = read_query(f"Alpha {'middle ' * 200_000} omega?", TODAY, frozenset())
    assert terms("alpha omega") <= query.terms.keys()
    assert len(query.text) < 1300


@pytest.mark.parametrize(
    ("text", "inside", "outside"),
    [
        ("on 3rd of march, 2023", "2023-03-03", "2024-03-03"),
        ("on march 3", "2023-03-03", "2023-03-25"),
        ("in march 2023", "2023-03-25", "2023-05-01"),
        ("2023-03-03", "2023-03-03", "2023-02-20"),
        ("2023年3月3日", "2023-03-03", "2023-04-03"),
        ("yesterday", "2024-06-11", "2024-06-12"),
        ("last saturday", "2024-06-08", "2024-06-01"),
        ("two weeks ago", "2024-05-30", "2024-06-08"),
        ("三天前", "2024-06-09", "2024-06-10"),
    ],
)
def test_named_days_become_periods(text, inside, outside):
    minutes = [datetime.fromisoformat(day).replace(hour=12, tzinfo=UTC).timestamp() // 60 for day in (inside, outside)]
    assert (np.searchsorted(periods_in(text, TODAY), minutes) % 2).tolist() == [1, 0]


@pytest.mark.parametrize("text", ["may i ask?", "on 31 february", "0000-00-00", "13月"])
def test_what_is_no_date_names_no_period(text):
    assert periods_in(text, TODAY) == []
