"""Write a training set to Parquet or JSON Lines, a batch at a time."""

import gzip
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import msgspec

from thinktrace.core.errors import InputError, require
from thinktrace.data.columns import IGNORE_INDEX, to_table
from thinktrace.data.examples import Example, Role

Writer = Callable[[Path, Iterable[list[Example]], frozenset[Role]], None]


def writer_for(path: Path) -> Writer:
    name = path.name.lower()
    if name.endswith(".parquet"):
        return _parquet
    if name.endswith((".jsonl", ".jsonl.gz")):
        return partial(_json_lines, packed=name.endswith(".gz"))
    raise InputError(f"{path}: the output must end in .parquet, .jsonl or .jsonl.gz.")


def _parquet(path: Path, batches: Iterable[list[Example]], trained: frozenset[Role]) -> None:
    parquet = require("pyarrow.parquet", "hf")
    with parquet.ParquetWriter(path, to_table([], trained, IGNORE_INDEX).schema) as writer:
        for batch in filter(None, batches):
            writer.write_table(to_table(batch, trained, IGNORE_INDEX))


def _json_lines(
    path: Path, batches: Iterable[list[Example]], trained: frozenset[Role], packed: bool
) -> None:
    encoder = msgspec.json.Encoder()
    with gzip.open(path, "wb", compresslevel=4) if packed else path.open("wb") as file:
        for batch in batches:
            columns = to_table(batch, trained, IGNORE_INDEX).to_pylist()
            file.write(encoder.encode_lines(columns))
