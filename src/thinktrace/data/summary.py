"""Stream the files of one run into a summary of constant size."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from thinktrace.core import known
from thinktrace.core.errors import InputError
from thinktrace.core.format import Status
from thinktrace.core.intervals import Estimate
from thinktrace.core.model import ModelInfo, info_for
from thinktrace.core.tally import Counts, Tally, estimates, one_sample, totals
from thinktrace.core.truncation import Truncation
from thinktrace.data.inference import Inferred, infer, looks_like_reasoning, with_usual_stops
from thinktrace.data.judging import Grader, judge
from thinktrace.data.records import Judged, Sample
from thinktrace.data.rows import files_in, read_rows
from thinktrace.data.samples import COLUMNS, Columns, SampleReader
from thinktrace.data.source import MAX_RECORD_BYTES, BadRecordError, Skipped, display_name
from thinktrace.data.store import find_store, read_store
from thinktrace.data.tasks import TaskTable

_EXAMPLES = 3
_EXCERPT = 700
_WINDOW_SAMPLES = 2000
_WINDOW_CHARACTERS = 16 * 2**20


@dataclass(frozen=True)
class ReadOptions:
    """How to read a run. Without `info`, the markers are inferred; `fallback` serves if none show.

    `grader` grades the samples that have a reference; with `regrade` off, only those with no grade.
    """

    info: ModelInfo | None = None
    fallback: ModelInfo | None = None
    starts_inside: bool | None = None
    anywhere: bool = False
    columns: Columns = field(default_factory=Columns)
    grader: Grader | None = None
    regrade: bool = False
    served_model: str | None = None
    skip_bad: bool = False
    limit: int = MAX_RECORD_BYTES
    on_read: Callable[[int], None] | None = None


@dataclass
class Summary:
    """All that the reports say of a run. `add` every sample before reading `tally`."""

    name: str
    info: ModelInfo | None = None  # None where nothing was split: a store has only counts
    inferred: Inferred | None = None
    assumed: bool = False  # neither given nor shown by the outputs
    tasks: TaskTable = field(default_factory=TaskTable)
    unnamed: int = 0  # samples without a task id, which pair by position
    truncation: Counter[Truncation] = field(default_factory=Counter)
    lengths: Counter[int] = field(default_factory=Counter)  # words in valid traces
    examples: dict[str, list[Judged]] = field(default_factory=dict)
    hidden: int = 0
    forced: int = 0
    graded_here: int = 0
    leaked: int = 0
    tracelike: int = 0  # outputs without a block that read like reasoning
    errors: int = 0
    first_error: str | None = None
    skipped: Skipped = field(default_factory=Skipped)

    def add(self, judged: Judged) -> None:
        task, status = judged.task, judged.status
        if task is None:
            self.unnamed += 1
            task = f"#{self.unnamed}"
        self.tasks.add(task, one_sample(status, judged.answered, judged.correct))
        self.hidden += judged.hidden
        self.forced += judged.forced
        if judged.truncation:
            self.truncation[judged.truncation] += 1
        if judged.leaked:
            self.leaked += 1
            self._keep("leaked", judged, task)
        if status is not Status.VALID:
            self.tracelike += status is Status.MISSING and looks_like_reasoning(judged.answer)
            self._keep(status, judged, task)
        elif judged.reasoning_words is not None:
            self.lengths[judged.reasoning_words] += 1

    def _keep(self, kind: str, judged: Judged, task: str) -> None:
        kept = self.examples.setdefault(kind, [])
        if len(kept) < _EXAMPLES and (judged.reasoning or judged.answer):
            reasoning, answer = _excerpt(judged.reasoning), _excerpt(judged.answer)
            kept.append(replace(judged, task=task, reasoning=reasoning, answer=answer))

    @cached_property
    def tally(self) -> Tally:
        return self.tasks.tally()

    @cached_property
    def counts(self) -> Counts:
        return totals(self.tally)

    @cached_property
    def rates(self) -> dict[str, Estimate]:
        return estimates(self.tally)

    @property
    def unmarked(self) -> bool:
        """Whether no output shows a block's end: a collapse, or markers lost in decoding."""
        closed = self.counts.valid + self.counts.empty
        return self.info is not None and not closed and self.counts.missing > 0

    @property
    def lost_markers(self) -> bool:
        """Whether the outputs read like traces although none has a marker."""
        return self.unmarked and 3 * self.tracelike >= self.counts.missing

    def length_quantile(self, share: float) -> int | None:
        remaining = share * self.lengths.total()
        for words in sorted(self.lengths):
            remaining -= self.lengths[words]
            if remaining <= 0:
                return words
        return None


def _excerpt(text: str) -> str:
    half = _EXCERPT // 2
    return text if len(text) <= _EXCERPT else f"{text[:half]} […] {text[-half:]}"


def summarise(paths: Sequence[str | Path], options: ReadOptions | None = None) -> Summary:
    """Read the shards of one run: files, folders of files, or the proxy's stores."""
    options = options or ReadOptions()
    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    summary = Summary(display_name(paths[0]) + more, skipped=Skipped(options.skip_bad))
    files = []
    for path in map(Path, paths):
        if str(path) != "-" and (store := find_store(path)):
            for judged in read_store(store, options.served_model):
                summary.add(judged)
        else:
            files += files_in(path)
    if files:
        _judge_all(_samples(files, options, summary), options, summary)
    if not summary.counts.samples:
        cause = summary.first_error or summary.skipped.first
        detail = f" Every record failed; the first: {cause}" if cause else ""
        raise InputError(f"{summary.name} holds no samples.{detail}")
    return summary


def _samples(files: list[Path], options: ReadOptions, summary: Summary) -> Iterator[Sample]:
    on_bad = summary.skipped.add
    names: list[Any] = [*filter(None, astuple(options.columns)), *COLUMNS]
    for path in files:
        reader = SampleReader(options.columns, options.regrade)
        for row in read_rows(path, names, on_bad, limit=options.limit, on_read=options.on_read):
            try:
                samples = reader.samples(row.values)
            except ValueError as error:
                on_bad(BadRecordError(f"{row.place}: {error}."))
                continue
            for sample in samples:
                if sample.error:
                    summary.errors += 1
                    summary.first_error = summary.first_error or sample.error
                else:
                    yield sample


def _judge_all(samples: Iterator[Sample], options: ReadOptions, summary: Summary) -> None:
    def judge_each(batch: Iterable[Sample], info: ModelInfo) -> None:
        for sample in batch:
            if options.starts_inside is not None:
                sample = replace(sample, starts_inside=options.starts_inside)
            grader = options.grader if options.regrade or sample.correct is None else None
            summary.graded_here += grader is not None and sample.reference is not None
            summary.add(judge(sample, info, grader, options.anywhere))

    info, fallback = options.info, options.fallback or info_for(with_usual_stops(known.THINK))
    # Outputs that show no marker split alike in every format, so the search can go on past them.
    while info is None and (window := _window(samples)):
        summary.inferred = infer(window)
        info = summary.inferred.info if summary.inferred else None
        judge_each(window, info or fallback)
    summary.info, summary.assumed = info or fallback, info is None
    judge_each(samples, summary.info)


def _window(samples: Iterator[Sample]) -> list[Sample]:
    window, size = [], 0
    for sample in samples:
        window.append(sample)
        size += len(sample.response) + len(sample.prompt or "") + len(sample.reasoning)
        if len(window) >= _WINDOW_SAMPLES or size >= _WINDOW_CHARACTERS:
            break
    return window
