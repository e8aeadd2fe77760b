"""Counts per task, and the rates that follow from them."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from operator import add
from typing import NamedTuple

from thinktrace.core.format import Status
from thinktrace.core.intervals import Estimate, rate


class Counts(NamedTuple):
    """The samples of one task."""

    samples: int = 0
    valid: int = 0
    empty: int = 0
    truncated: int = 0
    missing: int = 0
    answered: int = 0
    graded: int = 0
    correct: int = 0
    valid_graded: int = 0
    valid_correct: int = 0

    def merge(self, other: "Counts") -> "Counts":
        return Counts._make(map(add, self, other))


@cache
def one_sample(status: Status, answered: bool, correct: bool | None) -> Counts:
    valid, graded = status is Status.VALID, correct is not None
    flags = (*(status is each for each in Status), answered, graded, correct is True)
    return Counts(1, *map(int, (*flags, valid and graded, valid and correct is True)))


# Each metric of a task is hits over samples. A task with no such samples is left out of the mean.
METRICS: dict[str, Callable[[Counts], tuple[int, int]]] = {
    "vr": lambda task: (task.valid, task.samples),
    "er": lambda task: (task.empty, task.samples),
    "tr": lambda task: (task.truncated, task.samples),
    "mr": lambda task: (task.missing, task.samples),
    "ir": lambda task: (task.samples - task.valid, task.samples),
    "ar": lambda task: (task.answered, task.samples),
    "pass_at_1": lambda task: (task.correct, task.graded),
    "rpass_at_1": lambda task: (task.valid_correct, task.valid_graded),
}
STATUS_METRICS = dict(zip(Status, ("vr", "er", "tr", "mr"), strict=True))

# Tasks with equal counts are kept once, so a tally is small, exact, and merges by addition.
Tally = Counter[Counts]


def estimates(tally: Tally) -> dict[str, Estimate]:
    """Every metric that the tally can tell."""
    found = {
        name: rate((*metric(task), count) for task, count in tally.items())
        for name, metric in METRICS.items()
    }
    return {name: estimate for name, estimate in found.items() if estimate}


def totals(tally: Tally) -> Counts:
    return merged(Counts._make(n * count for n in task) for task, count in tally.items())


def merged(samples: Iterable[Counts]) -> Counts:
    return Counts._make(map(sum, zip(Counts(), *samples, strict=True)))
