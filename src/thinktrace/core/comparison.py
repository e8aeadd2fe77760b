"""Has a fine-tune lost its reasoning? Differences between two runs, and a verdict."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from thinktrace.core.errors import InputError
from thinktrace.core.intervals import Estimate, paired_difference, unpaired_difference
from thinktrace.core.stats import (
    Responses,
    ResponseStats,
    Results,
    by_task,
    compute_stats,
    task_counts,
)
from thinktrace.core.tally import METRICS, Counts, Tally, estimates

DEFAULT_TOLERANCE = 0.05

Pairs = Counter[tuple[Counts, Counts]]


class Verdict(StrEnum):
    """Whether VR fell by more than is tolerated."""

    FINE = "fine"
    COLLAPSE = "collapse"
    CANT_TELL = "can't tell"


@dataclass(frozen=True)
class Comparison:
    """`differences` holds tuned minus base, under the same keys as `ResponseStats.intervals`."""

    verdict: Verdict
    reason: str
    differences: dict[str, Estimate]
    tolerance: float
    base: ResponseStats
    tuned: ResponseStats


def compare(
    base: Responses | Mapping[Any, Any],
    tuned: Responses | Mapping[Any, Any],
    *,
    base_results: Results | Mapping[Any, Any] | None = None,
    tuned_results: Results | Mapping[Any, Any] | None = None,
    tolerance: float = DEFAULT_TOLERANCE,
) -> Comparison:
    """Compare parsed responses before and after a fine-tune, task by task.

    Lists, flat or `[task][sample]`, are paired by position, and mappings by key. The results have
    the shape of their responses. `tolerance` is the drop in VR that is still fine.
    """
    check_tolerance(tolerance)
    before, base_stats = _side(base, base_results)
    after, tuned_stats = _side(tuned, tuned_results)
    if not isinstance(base, Mapping) and len(before) != len(after):
        raise ValueError(
            f"base has {len(before)} tasks and tuned has {len(after)}. Lists are paired by "
            "position; pass mappings from task id to responses to pair by id."
        )
    pairs = Counter((before[key], after[key]) for key in before.keys() & after.keys())
    if not pairs and before and after:
        raise ValueError("base and tuned have no task id in common.")
    differences = paired_differences(pairs)
    verdict, reason = judge(differences.get("vr"), base_stats.vr, tolerance)
    return Comparison(verdict, reason, differences, tolerance, base_stats, tuned_stats)


def _side(responses: Any, results: Any) -> tuple[dict[Hashable, Counts], ResponseStats]:
    keys: Iterable[Hashable]
    if isinstance(responses, Mapping):
        keys = list(responses)
        results = [results[key] for key in keys] if isinstance(results, Mapping) else results
        responses = list(responses.values())
    else:
        keys = range(len(responses))
    counts = task_counts(by_task(responses), results)
    return dict(zip(keys, counts, strict=True)), compute_stats(responses, results)


def check_tolerance(tolerance: float) -> None:
    if not 0 <= tolerance < 1:
        raise InputError(f"The tolerance is a share below 1, such as 0.05; got {tolerance}.")


def paired_differences(pairs: Pairs) -> dict[str, Estimate]:
    found = {}
    for name, metric in METRICS.items():
        shares = ((metric(base), metric(tuned), n) for (base, tuned), n in pairs.items())
        found[name] = paired_difference(
            (after[0] / after[1] - before[0] / before[1], count)
            for before, after, count in shares
            if before[1] and after[1]
        )
    return {name: estimate for name, estimate in found.items() if estimate}


def unpaired_differences(base: Tally, tuned: Tally) -> dict[str, Estimate]:
    before, after = estimates(base), estimates(tuned)
    return {
        name: unpaired_difference(before[name], after[name]) for name in before if name in after
    }


def judge(change: Estimate | None, base_vr: float, tolerance: float) -> tuple[Verdict, str]:
    """A verdict needs the whole interval on one side of the tolerated drop."""
    if change is None:
        return Verdict.CANT_TELL, "There are no samples to compare."
    if base_vr == 0 and change.value == 0:
        return Verdict.CANT_TELL, "The base run has no valid reasoning, so there is none to lose."
    allowed = f"the tolerated drop of {tolerance * 100:g} points"
    moved = (
        f"VR changed by {change.value * 100:+.1f} points "
        f"(95% interval {change.low * 100:+.1f} to {change.high * 100:+.1f})"
    )
    if change.high < -tolerance:
        return Verdict.COLLAPSE, f"{moved}, beyond {allowed}."
    if change.low >= -tolerance:
        return Verdict.FINE, f"{moved}, within {allowed}."
    return Verdict.CANT_TELL, f"{moved}, which spans {allowed}. Sample more tasks."
