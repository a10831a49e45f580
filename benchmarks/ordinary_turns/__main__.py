"""Writes one half of the ordinary turns as a file for `longtalk eval recall`.

Run as `python -m benchmarks.ordinary_turns held-out CHATS > turns.jsonl`. CHATS, a file of the same form, gives the
other talk that the cases are hidden in.
"""

import json
from itertools import islice
from pathlib import Path

import typer

from benchmarks.ordinary_turns import Half, conversations, read_cases
from service.evaluation.recall import read_conversations


def main(half: Half, chats: Path, messages: int = 240) -> None:
    cases = read_cases(half)
    backgrounds = [
        [each.model_dump(mode="json", exclude_none=True) for each in chat.messages[:messages]]
        for chat in islice(read_conversations(chats), len(cases))
    ]
    for row in conversations(cases, backgrounds):
        print(json.dumps(row, ensure_ascii=False))


if __name__ == "__main__":
    typer.run(main)
