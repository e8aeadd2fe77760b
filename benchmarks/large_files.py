"""Time and peak memory of the commands that stream files, at one and ten times a size."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

from timing import real_samples

MODEL = "HuggingFaceTB/SmolLM3-3B"
SAMPLES = real_samples()


def long_output(row: int) -> dict[str, object]:
    sample = SAMPLES[row % len(SAMPLES)]
    return {"id": f"task-{row}", "prompt": sample["prompt"], "response": sample["response"]}


def short_output(row: int) -> dict[str, object]:
    """Many tasks are the hard case for memory."""
    trace = SAMPLES[row % len(SAMPLES)]["reasoning"][:250]
    return {"id": f"task-{row}", "response": f"<think>{trace}</think>{row}"}


def training_row(row: int) -> dict[str, object]:
    sample = SAMPLES[row % len(SAMPLES)]
    return {"question": f"Task {row}", "reasoning": sample["reasoning"], "answer": sample["answer"]}


def measure(name: str, make: Callable[[int], object], megabytes: int, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "in.jsonl").open("w", encoding="utf-8") as file:
            size = 0
            for rows in count(1):
                size += file.write(json.dumps(make(rows)) + "\n")
                if size >= megabytes * 1e6:
                    break
        command = [sys.executable, "-m", "thinktrace", arguments[0], "in.jsonl", *arguments[1:]]
        start = time.perf_counter()
        process = subprocess.Popen([*command, "--json"], cwd=folder, stdout=subprocess.PIPE)
        result = json.load(process.stdout)
        usage = os.wait4(process.pid, 0)[2]
        seconds = time.perf_counter() - start
    assert result.get("total", result.get("rows")) == rows
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{name:<22}{megabytes:>5} MB {rows:>10,} rows {seconds:>6.1f} s {peak:>6.0f} MB peak")


def main() -> None:
    for scale in (1, 10):
        measure("stats, 2 KB outputs", long_output, 100 * scale, "stats")
        measure("stats, 300 B outputs", short_output, 100 * scale, "stats")
        measure("audit", training_row, 10 * scale, "audit", "--model", MODEL)
        measure("prepare", training_row, 10 * scale, "prepare", "--model", MODEL, "-o", "o.parquet")


if __name__ == "__main__":
    main()
