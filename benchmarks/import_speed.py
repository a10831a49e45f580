"""Time and memory of `longtalk import` and `export` on 100,000 messages.

python benchmarks/import_speed.py [POSTGRES_URL]

The command opens the store itself, so its figures hold both the reading and the service's work.
"""

import csv
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MESSAGES = 100_000
SENTENCE = "when is the refund for my order please thanks parcel train Friday Shanghai 订单 退货 明天 上海 可以 吗"


def message(rng: random.Random, place: int) -> dict[str, str]:
    text = " ".join(rng.choices(SENTENCE.split(), k=rng.randrange(10, 60)))
    return {"role": ("user", "assistant")[place % 2], "content": f"{text} {place}"}


def write_files(folder: Path) -> list[Path]:
    rng = random.Random(1)
    one, many, table = folder / "one-session.json", folder / "5000-sessions.jsonl", folder / "5000-sessions.csv"
    with one.open("w") as file:
        file.writelines(f"{',' if place else '['}{json.dumps(message(rng, place))}" for place in range(MESSAGES))
        file.write("]")
    with many.open("w") as file:
        for _ in range(MESSAGES // 20):
            print(json.dumps({"messages": [message(rng, place) for place in range(20)]}), file=file)
    with table.open("w", newline="", encoding="gbk") as file:
        writer = csv.writer(file)
        writer.writerow(("session", "role", "content", "time"))
        for place in range(MESSAGES):
            writer.writerow((place // 20, *message(rng, place).values(), f"2024/3/5 {place % 24}:{place % 60:02}"))
    return [one, many, table]


def run(label: str, arguments: list[str], env: dict[str, str]) -> None:
    started = time.monotonic()
    command = [sys.executable, "-m", "service", *arguments]
    process = subprocess.Popen(command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{label} failed"
    cpu, wall = usage.ru_utime + usage.ru_stime, time.monotonic() - started
    print(f"{label:<30} {cpu:5.1f} s CPU {wall:5.1f} s wall {usage.ru_maxrss / 1024:4.0f} MB", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        for file in write_files(Path(scratch)):
            env = {"LONGTALK_DATA_DIR": f"{file}.data", "LONGTALK_MODEL": "gpt-4o-mini", "LONGTALK_URL": ""}
            env["LONGTALK_DATABASE_URL"] = "".join(sys.argv[1:2])
            tenant = ["--tenant", f"bench-{time.time_ns()}"]
            run(f"import {file.name}", ["import", str(file), *tenant], env)
            run(f"export {file.stem}", ["export", *tenant], env)


if __name__ == "__main__":
    main()
