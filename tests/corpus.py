"""Made-up runs and training sets of any length, saved in any form."""

import csv
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq

SHAPES = (
    *["<think>\nFirst {n}, and then {more}once again.\n</think>\nIt is {n}."] * 5,
    "<think>\n\n</think>\nIt is 7.",
    "<think>\nLet me see whether {n} × 1",
    "It is {n}, I would say.",
    "<think>Hm.</think>It is {n} </think> or so.",
)


def outputs(count):
    """Three samples a task, far apart. The kinds of failure appear one by one."""
    rows = []
    for n in range(count):
        shape = SHAPES[n * 7 % min(len(SHAPES), 1 + n // 50)]
        response = shape.format(n=n, more="over and " * (n % 13))
        rows.append({"id": f"task-{n % (count // 3)}", "response": response, "reference": str(n)})
    return rows


def conversations(count):
    rows = []
    for n in range(count):
        answer = {"role": "assistant", "content": f"It is {2 * n}."}
        answer |= {"reasoning": "Twice that. " * (n % 17)} if n % 3 else {}
        rows.append({"messages": [{"role": "user", "content": f"Double {n}."}, answer]})
    return rows


def save(path, rows):
    lines = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    match path.name.partition(".")[2]:
        case "parquet":
            pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=10)
        case "csv":
            with path.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, rows[0])
                writer.writeheader()
                writer.writerows(rows)
        case "json":
            path.write_text(json.dumps(rows, indent=1))
        case "jsonl.gz":
            path.write_bytes(gzip.compress(lines.encode()))
        case "utf16.jsonl":
            path.write_text(lines, "utf-16")
        case "crlf.jsonl":
            path.write_text(lines, "utf-8-sig", newline="\r\n")
        case _:
            path.write_text(lines, "utf-8")
    return path
