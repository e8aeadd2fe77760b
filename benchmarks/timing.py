"""Time rivals in turn, and print a result beside its target."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples" / "collapse"
_missed: list[str] = []


def hold(met: bool, target: str) -> str:
    """Words for a result's line. A miss makes `finish` exit 1."""
    _missed.extend([target] * (not met))
    return f"  target {target} {'met' if met else 'MISSED'}"


def finish() -> None:
    sys.exit(bool(_missed))


def best_times(*rivals: Callable[[], object], rounds: int = 9) -> list[float]:
    """Each rival's best time. They take turns, so that a busy moment hits all alike."""
    best = [float("inf")] * len(rivals)
    for _ in range(rounds):
        for at, rival in enumerate(rivals):
            start = time.perf_counter()
            rival()
            best[at] = min(best[at], time.perf_counter() - start)
    return best


def report(
    name: str, times: list[float], unit: str, scale: float, target: float | None = None
) -> None:
    """`times` are thinktrace's, the peer's and, if there is one, the floor's."""
    ours, peer, *floor = (each * scale for each in times)
    line = f"{name:<44}{ours:>9.1f} {unit}  peer {peer:>9.1f} {unit}  {peer / ours:>6.1f}x"
    if target:
        line += hold(peer / ours >= target, f"{target:g}x")
    floors = (f"  floor {each:.1f} {unit} (ours: {ours / each:.1f}x)" for each in floor)
    print(line + "".join(floors), flush=True)


def real_samples() -> list[dict[str, str]]:
    """The recorded outputs of the base model that have a real trace and an answer."""
    lines = (EXAMPLES / "base.jsonl").read_text(encoding="utf-8").splitlines()
    samples = []
    for sample in map(json.loads, lines):
        reasoning, _, answer = sample["response"].removeprefix("<think>").partition("</think>")
        if reasoning.strip() and answer.strip():
            samples.append({**sample, "reasoning": reasoning.strip(), "answer": answer.strip()})
    return samples
