"""Compare Longtalk's counts with the `prompt_tokens` that OpenAI reported, and time the counter.

The data file is gzipped JSON Lines: a Chat Completions request, with `prompt_tokens`, `features` and optionally
`response_model`, on each line.
"""

import argparse
import gzip
import json
import time
from collections import defaultdict
from pathlib import Path

from service.tokens.estimate import EstimateCounter
from service.tokens.openai import openai_counter


def report_accuracy(path: Path) -> None:
    groups: dict[str, list[tuple[int, int]]] = defaultdict(list)
    with gzip.open(path) as lines:
        for row in map(json.loads, lines):
            counter = openai_counter(row.get("response_model") or row["model"]) or EstimateCounter()
            counted = counter.prompt(row["messages"], row)
            for group in ("all", *row["features"]):
                groups[group].append((counted, row["prompt_tokens"]))

    print("| feature | rows | equal | within 2% or 2 tokens | lower | higher |\n|---|---|---|---|---|---|")
    for group, pairs in sorted(groups.items()):
        equal = sum(counted == reported for counted, reported in pairs)
        lower = sum(reported - counted > max(2, 0.02 * reported) for counted, reported in pairs)
        higher = sum(counted - reported > max(2, 0.02 * reported) for counted, reported in pairs)
        shares = (f"{count / len(pairs):.1%}" for count in (equal, len(pairs) - lower - higher, lower, higher))
        print(f"| {group} | {len(pairs)} | {' | '.join(shares)} |")


def report_speed() -> None:
    counter = openai_counter("gpt-4o")
    assert counter is not None
    message = {"role": "user", "content": "Where is my order, and when will it arrive? " * 4}
    parameters = {"type": "object", "properties": {"order": {"type": "string", "description": "The order's number."}}}
    tools = [{"type": "function", "function": {"name": f"tool_{n}", "parameters": parameters}} for n in range(20)]
    spaces, letters, chinese = " " * 10**6, "a" * 10**6, "我想订一家靠近地铁站的酒店" * 25_641
    jobs = (
        (f"a message of {counter.message(message)} tokens", 5000, lambda: counter.message(message)),
        ("20 tools, seen before", 5000, lambda: counter.overhead({"tools": tools})),
        ("a million spaces", 1, lambda: counter.text(spaces)),
        ("a million of one letter", 1, lambda: counter.text(letters)),
        ("a megabyte of Chinese without punctuation", 1, lambda: counter.text(chinese)),
    )
    print("\n| counting | CPU time |\n|---|---|")
    for label, repeats, job in jobs:
        start = time.process_time()
        for _ in range(repeats):
            job()
        print(f"| {label} | {(time.process_time() - start) / repeats * 1000:.3g} ms |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    report_accuracy(parser.parse_args().data)
    report_speed()
