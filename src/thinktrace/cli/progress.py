"""Progress through input files, on standard error, once the reading has taken a while."""

import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_QUIET_SECONDS = 1.5
_TERMINAL_INTERVAL, _LOG_INTERVAL = 0.2, 10.0


@contextmanager
def reading(paths: Sequence[str | Path]) -> Iterator[Callable[[int], None]]:
    """Give a function to call with the number of bytes just read."""
    files = [Path(path) for path in paths]
    total = sum(file.stat().st_size for file in files) if all(map(Path.is_file, files)) else 0
    terminal = sys.stderr.isatty()
    done, due, shown = 0, time.monotonic() + _QUIET_SECONDS, False

    def on_read(size: int) -> None:
        nonlocal done, due, shown
        done += size
        if (now := time.monotonic()) >= due:
            due, shown = now + (_TERMINAL_INTERVAL if terminal else _LOG_INTERVAL), True
            whole = f" of {total / 1e6:,.0f} MB ({done / total:.0%})" if total else " MB"
            end = "\r" if terminal else "\n"
            print(f"Read {done / 1e6:,.0f}{whole}", end=end, file=sys.stderr, flush=True)

    try:
        yield on_read
    finally:
        if shown and terminal:
            print(" " * 48, end="\r", file=sys.stderr, flush=True)
