"""Fits the weights in service/recall/weights.py, and prints that file.

Run as `python -m benchmarks.fit_recall --past FILE ... --ordinary FILE ...`, with files for `longtalk eval recall`:
`--past` for questions about the past, `--ordinary` for other turns that need an earlier message. A file counts as
often as it is given. The weights of meaning are fitted only if an embedder is configured, with the others held fixed.
"""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import typer

from service.conversation.messages import StoredMessage, quotable_text, text_of
from service.conversation.sessions import now
from service.conversation.settings import load_settings
from service.evaluation.recall import Conversation, read_conversations
from service.providers.embedders import Embedder, make_embedder
from service.providers.models import Models
from service.recall import kept, priors, ranking, weights
from service.recall.index import Index
from service.recall.indexer import embedded_texts
from service.recall.matching import match
from service.recall.passages import Rows, Trait, analyse
from service.recall.query import read_query
from service.recall.selection import need_signals, standardised
from service.search.splitting import head
from service.tokens.counter import TokenCounter

RIDGE = 0.002
NEWTON_STEPS = 12
OTHER_KINDS = (0.2, 0.05, 0.01)
"""For each kind of turn, what examples of the others count for. The less surely a kind is known, the more."""
OWN_TURNS = 600
"""Of each file's own user messages, as examples of turns that do not ask about the past."""
MEANING = ("meaning", "meaning_nearby")


class Example(NamedTuple):
    """Candidates with their signals, and how the right answer is shared among them."""

    signals: dict[str, np.ndarray]
    answer: np.ndarray


@dataclass(repr=False)  # asyncio.run would spend minutes on the repr of its result.
class Examples:
    """Those of one file."""

    is_past: bool
    ranking: tuple[list[Example], ...] = field(default_factory=lambda: ([], [], []))
    """By kind of turn, in the order of the weights."""
    keeping: list[Example] = field(default_factory=list)
    asked: list[Example] = field(default_factory=list)
    own_turns: list[Example] = field(default_factory=list)


def fit(groups: Sequence[tuple[float, list[Example]]], names: list[str], fixed: dict[str, float]) -> dict[str, float]:
    """The weights of `names` that make the answers likeliest under a softmax, by Newton's method."""
    examples = [(weight / len(group), each) for weight, group in groups for each in group]
    sizes = np.array([len(each.answer) for _, each in examples])
    starts, shares = sizes.cumsum() - sizes, np.array([weight for weight, _ in examples])
    shares /= shares.sum()

    def column(name: str) -> np.ndarray:
        return np.concatenate([each.signals.get(name, 0 * each.answer) for _, each in examples], dtype=np.float32)

    signals, offset = np.column_stack([*map(column, names)]), sum(column(name) * fixed[name] for name in fixed)
    answers, row_shares = np.concatenate([each.answer for _, each in examples]), shares.repeat(sizes)
    found = np.zeros(len(names))
    for _ in range(NEWTON_STEPS):
        odds = signals @ found.astype(np.float32) + offset
        chance = np.exp(odds - np.maximum.reduceat(odds, starts).repeat(sizes))
        chance /= np.add.reduceat(chance, starts).repeat(sizes)
        expected = signals * chance[:, None]
        means = np.add.reduceat(expected, starts)
        curvature = (expected.T * row_shares.astype(np.float32)) @ signals - (means.T * shares) @ means
        slope = signals.T @ ((answers - chance) * row_shares).astype(np.float32) - RIDGE * found
        step = np.linalg.solve(curvature + RIDGE * np.eye(len(names)), slope)
        found += step / max(1, np.abs(step).max())
    return dict(zip(names, found.round(2).tolist(), strict=True))


def evidence_share(messages: list[StoredMessage], rows: Rows, evidence: Sequence[str]) -> np.ndarray:
    """Each text's equal share, spread over the passages that hold it."""
    share = np.zeros(len(rows.seq))
    for text in evidence:
        holds = np.zeros(len(rows.seq), bool)
        for message in messages:
            if (at := quotable_text(message.body).find(text)) >= 0:
                holds |= (rows.seq == message.seq) & (rows.start < at + len(text)) & (rows.end > at)
        share += holds / max(holds.sum(), 1)
    return share


def yes_or_no(signals: dict[str, float], is_yes: bool) -> Example:
    return Example({name: np.array([value, 0.0]) for name, value in signals.items()}, np.array([is_yes, 1.0 - is_yes]))


def own_turns(messages: list[StoredMessage], index: Index) -> Iterator[Example]:
    for at in range(len(messages) - 1, len(messages) // 2, -1):
        searched = index.head(index.count_through(at))
        query = read_query(text_of(messages[at].body), messages[at].created_at.date(), searched.speakers)
        if messages[at].role == "user" and (matches := match(searched, query)):
            yield yes_or_no(need_signals(matches, query, ranking.nearby_match(matches)), False)


async def add(examples: Examples, chat: Conversation, counter: TokenCounter, embedder: Embedder | None) -> None:
    async def embed(texts: list[str]) -> np.ndarray:
        return (await embedder.embed([head(text, 1200) for text in texts]))[0] if embedder else np.empty(0)

    messages = [
        StoredMessage("", seq, each.body, counter.message(each.body), counter.name, each.created_at or now())
        for seq, each in enumerate((message.to_new() for message in chat.messages), 1)
    ]
    index = Index().extended(analyse(messages))
    vectors = await embed([text for message in messages for text in embedded_texts(message)])
    known = priors.passage_signals(index.rows(), index.priors().since_pause)
    for question in chat.questions:
        query = read_query(question.question, messages[-1].created_at.date(), index.speakers, reversed(messages))
        if matches := match(index, query):
            similarity = vectors[matches.passages] @ (await embed([query.text]))[0] if embedder else None
            nearby, answer = ranking.nearby_match(matches), evidence_share(messages, matches.rows, question.evidence)
            examples.asked.append(yes_or_no(need_signals(matches, query, nearby), examples.is_past))
            if answer.any():
                signals = {name: values[matches.passages] for name, values in known.items()}
                signals |= ranking.query_signals(matches, query, nearby, standardised(similarity)[0])
                examples.ranking[examples.is_past * (1 + bool(query.speakers))].append(
                    Example(signals, answer / answer.sum())
                )
    rows = index.rows()
    users = np.flatnonzero(rows.traits & Trait.FROM_USER)
    needed = evidence_share(messages, rows, [text for each in chat.questions for text in each.evidence])[users]
    if needed.any():
        examples.keeping.append(Example(kept.signals(rows, users), needed / needed.sum()))
    examples.own_turns += islice(own_turns(messages, index), max(10, len(chat.questions)))


def names_in(groups: Sequence[tuple[float, list[Example]]]) -> list[str]:
    return list(dict.fromkeys(name for _, group in groups for each in group for name in each.signals))


def fit_ranking(files: list[Examples], kind: int) -> dict[str, float]:
    groups = [
        (1 if at == kind else OTHER_KINDS[kind], group) for each in files for at, group in enumerate(each.ranking)
    ]
    names = names_in(groups)
    found = fit(groups, [name for name in names if name not in MEANING], {})
    if MEANING[0] in names:
        return found | fit(groups, [*MEANING], found)
    return found | {name: weights.RANKING[name][kind] for name in MEANING}


async def read(past: list[Path], ordinary: list[Path], half: bool) -> list[Examples]:
    settings = load_settings()
    models = Models(settings)
    counter, embedder = await models.counter("gpt-4o-mini"), make_embedder(settings, models)
    files = {file: Examples(file in past) for file in (*past, *ordinary)}
    for file, examples in files.items():
        for chat in islice(read_conversations(file), 0, None, 1 + half):
            await add(examples, chat, counter, embedder)
    await models.aclose()
    return [files[file] for file in (*past, *ordinary)]


def print_weights(files: list[Examples]) -> None:
    by_kind = [fit_ranking(files, kind) for kind in range(3)]
    keeping = [(1.0, each.keeping) for each in files]
    need = [(1.0, group) for each in files for group in (each.asked, each.own_turns[:OWN_TURNS])]
    tables = {
        "RANKING": {name: tuple(each[name] for each in by_kind) for name in by_kind[0]},
        "KEEPING": fit(keeping, names_in(keeping), {}),
        "NEED": fit(need, names_in(need), {}),
    }
    source = Path(weights.__file__).read_text()
    for title, table in tables.items():
        before, _, rest = source.partition(f"{title} = {{\n")
        lines = "".join(f'    "{name}": {weight},\n' for name, weight in table.items())
        source = f"{before}{title} = {{\n{lines}{rest[rest.index('}') :]}"
    print(source, end="")


def main(
    past: Annotated[list[Path], typer.Option()],
    ordinary: Annotated[list[Path], typer.Option()],
    half: Annotated[bool, typer.Option(help="Fit on every second conversation, to score on the others.")] = False,
) -> None:
    print_weights(asyncio.run(read(past, ordinary, half)))


if __name__ == "__main__":
    typer.run(main)
