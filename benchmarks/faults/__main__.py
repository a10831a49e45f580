"""python -m benchmarks.faults [--turns N] [--faults N] [--seed N] ...

Prints the run's figures as JSON, and exits with 1 if a promise was broken.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from dataclasses import asdict, fields
from pathlib import Path

import orjson
import uvloop

from benchmarks.faults.checker import DATABASE_DOWN, REDIS_DOWN, attempts_of, check, sent_during
from benchmarks.faults.run import Plan, run


def figures(record):
    told = [turn for turn in record.turns if any(attempt.code == "ok" for attempt in turn.attempts)]
    messages = [content for log in record.messages.values() for _, _, content in log]
    recoveries, refusals = {}, {}
    for fault in record.faults:
        recoveries[fault.kind] = max(recoveries.get(fault.kind, 0), round(fault.recovered - fault.ended, 1))
    for fault, attempts in sent_during(record, DATABASE_DOWN):
        refusals.setdefault(fault.kind, []).extend(each.ended - each.sent for each in attempts if each.status == 503)
    return {
        "seconds": round(max(attempt.ended for attempt in attempts_of(record))),
        "turns_acknowledged": len(told),
        "of_them": {
            "streamed": sum(turn.stream for turn in told),
            "with_a_key": sum(turn.keyed for turn in told),
            "with_expected_seq": sum(turn.expected_seq is not None for turn in told),
            "detached": sum(turn.detach for turn in told),
            "resumed": sum(any(each.resumed and each.code == "ok" for each in turn.attempts) for turn in told),
            "cancelled": sum(any(each.cancelled for each in turn.attempts) for turn in told),
            "with_tools": sum("tools" in turn.extra for turn in told),
        },
        "forks": len(record.forks),
        "erasures": Counter("message" if each.seq else "session" for each in record.erasures if each.acknowledged),
        "turns_sent_again": sum(len(turn.attempts) > 1 for turn in record.turns),
        "answers": Counter(attempt.code for attempt in attempts_of(record)),
        "messages_stored": len(messages),
        "text_bytes_a_message": round(sum(len(content.encode()) for content in messages) / len(messages)),
        "summaries_stored": sum(map(len, record.summaries.values())),
        "summaries_read_meanwhile": sum(map(len, record.summaries_seen.values())),
        "prompts": sum(record.prompt_sizes.values()),
        "largest_prompt": max(record.prompt_sizes),
        "prompts_within_2%_of_budget": sum(
            n for size, n in record.prompt_sizes.items() if size >= 0.98 * record.budget
        ),
        "faults": Counter(fault.kind for fault in record.faults),
        "longest_recovery_seconds": recoveries,
        "turns_while_redis_was_down": sum(
            attempt.code == "ok" and attempt.ended < fault.ended
            for fault, attempts in sent_during(record, REDIS_DOWN)
            for attempt in attempts
        ),
        "seconds_to_503": {
            kind: {"median": round(sorted(waits)[len(waits) // 2], 3), "longest": round(max(waits), 3)}
            for kind, waits in refusals.items()
        },
    }


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    for field in fields(Plan):
        kind = {"action": "store_true"} if field.type is bool else {"type": field.type}
        parser.add_argument(f"--{field.name}", default=field.default, help="default: %(default)s", **kind)
    plan = Plan(**vars(parser.parse_args()))
    folder = Path(tempfile.mkdtemp(prefix="longtalk-faults-"))
    print(f"The logs and the record go to {folder}", file=sys.stderr)
    record, costs = uvloop.run(run(plan, folder, lambda line: print(line, file=sys.stderr)))
    (folder / "record.json").write_bytes(orjson.dumps(record, option=orjson.OPT_NON_STR_KEYS))
    findings = check(record)
    print(json.dumps({"plan": asdict(plan), **figures(record), **costs, "findings": findings}, indent=2))
    sys.exit(bool(findings))


if __name__ == "__main__":
    main()
