"""Find the generated samples in a row, whichever tool wrote it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Any

from thinktrace.core.replies import (
    REASONING_FIELDS,
    has_hidden_part,
    message_parts,
    text_of,
    usage_reasoning_tokens,
)
from thinktrace.core.truncation import Truncation
from thinktrace.data.cells import as_flag, as_id, as_text, first, is_unknown
from thinktrace.data.records import Sample
from thinktrace.data.rows import cell, structured

# In order of preference. A later name, such as `answer`, often means something else.
RESPONSES = (
    *("response", "responses", "raw_output", "raw_response", "model_output", "model_response"),
    *("completion", "completions", "generation", "generations", "generated_text", "output_text"),
    *("output", "outputs", "prediction", "predictions", "reply", "message", "content", "text"),
)
_CONVERSATIONS = ("messages", "conversations", "conversation")
_IDS = ("id", "task_id", "custom_id", "doc_id", "question_id", "problem_id", "prompt_id")
_PROMPTS = ("prompt", "question", "problem", "input", "instruction", "query")
_REFERENCES = ("reference", "ground_truth", "gold", "target", "expected", "answer")
_GRADES = ("correct", "is_correct", "passed")
_FINISHES = ("finish_reason", "stop_reason", "done_reason")
_HARNESS_GRADES = ("exact_match", "math_verify", "acc", "pass@1", "pass_at_1")
COLUMNS = (*RESPONSES, *_CONVERSATIONS, "answer", *_IDS, *_PROMPTS, *_GRADES, *_FINISHES)


@dataclass(frozen=True)
class Columns:
    """Columns that the user named; the others are recognised."""

    response: str | None = None
    task: str | None = None
    prompt: str | None = None
    correct: str | None = None
    reference: str | None = None


class SampleReader:
    """Reads the rows of one file. A row that holds no sample raises `ValueError`.

    `answer` is as often the model's own as the right one, so it is a reference only on request.
    """

    def __init__(self, columns: Columns, answer_is_reference: bool = False) -> None:
        self._columns = columns
        self._answer_is_reference = answer_is_reference
        self._filter: str | None = None
        self._seen: str | None = None  # the column that held the last output

    def samples(self, row: Mapping[str, Any]) -> list[Sample]:
        if "resps" in row and not self._columns.response:
            return self._harness(row)
        column, output = self._output(row)
        prompt = _named(row, self._columns.prompt, _PROMPTS)
        names = (
            _REFERENCES if self._answer_is_reference and column != "answer" else _REFERENCES[:-1]
        )
        reference = _named(row, self._columns.reference, names)
        grades = _named(row, self._columns.correct, _GRADES)
        finish = first(row, _FINISHES)
        # A server's own id names a reply, not a task.
        ids = _IDS[1:] if output is row and column == "choices" else _IDS
        task = as_text(_named(row, self._columns.task, ids))
        if column in _CONVERSATIONS:
            prompt, output = output[:-1], _last_turn(output)
        forced = row.get("forced")
        base = Sample(
            task=as_id(task) if task else _digest(prompt),
            response=output if isinstance(output, str) else "",
            prompt=prompt if isinstance(prompt, str) else None,
            reasoning=_reasoning(row),
            finish_reason=_finish(finish),
            reference=None if isinstance(reference, list | dict) else as_text(reference),
            correct=None if isinstance(grades, list) else as_flag(grades, "correct"),
            hidden=bool(as_flag(row.get("hidden"), "hidden") or _counts_reasoning(row)),
            called_tool=bool(row.get("tool_calls")),
            starts_inside=as_flag(row.get("starts_inside"), "starts_inside"),
            forced=None if is_unknown(forced) else Truncation(str(forced)),
            error=_error(row, output),
        )
        found = [base] if base.error or isinstance(output, str) else list(_unpack(output, base))
        for name, values in (("correct", grades), ("finish_reason", finish)):
            if isinstance(values, list) and not base.error:
                found = _spread(found, name, values)
        return found

    def _output(self, row: Mapping[str, Any]) -> tuple[str, Any]:
        if name := self._columns.response:
            return name, _named(row, name, ())
        if "choices" in row and _is_choices(row["choices"]):
            return "choices", row
        if row.get("object") == "response" or row.get("type") == "message":
            return "choices", row
        present = [name for name in RESPONSES if name in row]
        for name in present:
            # A gap in the file's own column is no reason to read another one.
            if row[name] is not None or name == self._seen:
                self._seen = name
                return name, structured(row[name]) if name.endswith("s") else row[name]
        for name in _CONVERSATIONS:
            if isinstance(turns := structured(row.get(name)), list) and turns:
                return name, turns
        if present or row.get("error"):
            return "response", None
        if "answer" in row and self._seen is None:
            return "answer", row["answer"]
        raise ValueError(
            f"no column holds a model's output (found: {', '.join(list(row)[:12]) or 'none'}). "
            "Name it with --column"
        )

    def _harness(self, row: Mapping[str, Any]) -> list[Sample]:
        """lm-evaluation-harness logs a document once for each answer filter; the first is read."""
        self._filter = self._filter or row.get("filter")
        if row.get("filter") != self._filter:
            return []
        groups = row["resps"] if isinstance(row["resps"], list) else [row["resps"]]
        texts = [t for group in groups for t in (group if isinstance(group, list) else [group])]
        if not all(isinstance(text, str) for text in texts):
            raise ValueError("this log holds log-likelihoods, not text. Use a generative task")
        prompt = row.get("arguments")
        while isinstance(prompt, dict | list) and prompt:
            prompt = next(iter(prompt.values() if isinstance(prompt, dict) else prompt))
        grade = _named(row, self._columns.correct, _HARNESS_GRADES)
        # Subtasks all number their documents from 0; the hash tells them apart.
        task = f"{row.get('doc_id')}:{row.get('doc_hash', '')}"[:32].removesuffix(":")
        base = Sample(
            task=as_text(_named(row, self._columns.task, ())) or task,
            response="",
            prompt=prompt if isinstance(prompt, str) else None,
            reference=as_text(_named(row, self._columns.reference, ("target",))),
            # With repeats, the grade is that of a vote and belongs to no one sample.
            correct=bool(grade) if len(texts) == 1 and grade in (0, 1) else None,
        )
        return [replace(base, response=text) for text in texts]


def _named(row: Mapping[str, Any], name: str | None, usual: tuple[str, ...]) -> Any:
    if name is None:
        return first(row, usual)
    try:
        return cell(row, name)
    except KeyError:
        raise ValueError(f"there is no column {name!r} (found: {', '.join(row)})") from None


def _unpack(output: Any, base: Sample) -> Iterator[Sample]:
    if output is None or isinstance(output, str | int | float):
        yield replace(base, response=as_text(output) or "")
    elif isinstance(output, list):
        if output and all(isinstance(item, dict) and "type" in item for item in output):
            yield _message({"content": output}, base)
        elif output and all(isinstance(item, dict) and item.get("role") for item in output):
            yield _message(_last_turn(output), base)
        else:
            for item in output:
                yield from _unpack(item, base)
    elif not isinstance(output, dict):
        raise ValueError(f"the output is {type(output).__name__}, not text")
    else:
        base = replace(
            base,
            hidden=base.hidden or _counts_reasoning(output),
            finish_reason=_finish(first(output, _FINISHES)) or base.finish_reason,
        )
        yield from _unpack_reply(output, base)


def _unpack_reply(reply: dict[str, Any], base: Sample) -> Iterator[Sample]:
    if isinstance(choices := reply.get("choices"), list):
        # Usage is for the whole reply, so it can't vouch for one choice among several.
        base = replace(base, hidden=base.hidden and len(choices) == 1)
        for choice in choices:
            yield from _unpack(choice, base)
    elif isinstance(items := reply.get("output"), list):
        cut = (reply.get("incomplete_details") or {}).get("reason")
        finish = cut or ("stop" if reply.get("status") == "completed" else None)
        yield _message({"content": items}, replace(base, finish_reason=finish))
    elif isinstance(inner := first(reply, ("body", "message")), dict):
        yield from _unpack(inner, base)
    elif "content" in reply or "role" in reply:
        yield _message(reply, base)
    elif (text := next((k for k in ("text", "generated_text", "value") if k in reply), "")) != "":
        yield _message({**reply, "content": reply[text]}, base)
    else:
        raise ValueError(f"the output has no text (found: {', '.join(reply)}). Use --column")


def _message(message: Mapping[str, Any], base: Sample) -> Sample:
    reasoning, content = message_parts(message)
    parts = message.get("content")
    kinds = (
        [str(p.get("type")) for p in parts if isinstance(p, dict)] if type(parts) is list else []
    )
    called = any(kind.endswith(("_call", "tool_use")) for kind in kinds)
    return replace(
        base,
        response=content or text_of(message.get("refusal")),
        reasoning=reasoning or base.reasoning,
        hidden=base.hidden or has_hidden_part(message),
        called_tool=called or bool(message.get("tool_calls") or message.get("function_call")),
    )


def _last_turn(turns: list[Any]) -> dict[str, Any]:
    last = turns[-1]
    role = first(last, ("role", "from")) if isinstance(last, dict) else None
    if str(role).lower() not in ("assistant", "gpt", "model"):
        raise ValueError("the conversation does not end with the assistant's message")
    return dict(last)


def _spread(samples: list[Sample], name: str, values: list[Any]) -> list[Sample]:
    if len(values) != len(samples):
        raise ValueError(f"{name} has {len(values)} values for {len(samples)} outputs")
    pairs = zip(samples, values, strict=True)
    if name == "correct":
        return [replace(sample, correct=as_flag(value, name)) for sample, value in pairs]
    return [replace(sample, finish_reason=_finish(value)) for sample, value in pairs]


def _reasoning(row: Mapping[str, Any]) -> str:
    if row.keys().isdisjoint(REASONING_FIELDS):
        return ""
    fields = {name: row[name] for name in REASONING_FIELDS if name in row}
    return message_parts(fields)[0]


def _counts_reasoning(reply: Mapping[str, Any]) -> bool:
    return "usage" in reply and bool(usage_reasoning_tokens(reply["usage"]))


def _is_choices(choices: object) -> bool:
    """Replies, rather than the options of a multiple-choice question."""
    return (
        isinstance(choices, list)
        and bool(choices)
        and isinstance(choices[0], dict)
        and not choices[0].keys().isdisjoint(("message", "finish_reason", "index"))
    )


def _finish(value: object) -> str | None:
    return value.strip().lower() or None if isinstance(value, str) else None


def _error(row: Mapping[str, Any], output: Any) -> str | None:
    """Why no output was generated. An `error` beside an output is some grader's remark."""
    if isinstance(output, dict):
        status = output.get("status_code")
        if isinstance(status, int) and status >= 400:
            return f"HTTP {status}"
        error = output.get("error")
    else:
        error = None if output else row.get("error")
    if not error or is_unknown(error):
        return None
    return str(error.get("message", error) if isinstance(error, dict) else error)


def _digest(prompt: object) -> str | None:
    """Without an id, samples of one prompt are one task."""
    if not prompt:
        return None
    text = prompt.strip() if isinstance(prompt, str) else json.dumps(prompt, default=str)
    return "prompt:" + blake2b(text.encode("utf-8", "replace"), digest_size=8).hexdigest()
