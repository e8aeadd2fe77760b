"""Parse whole outputs, in the format that a tokenizer's template shows."""

from collections.abc import Iterable, Sequence
from typing import Any, overload

from thinktrace.core.model import ModelInfo, splitter_of
from thinktrace.core.parsed import ParsedResponse, parsed_response
from thinktrace.core.prompts import starts_inside
from thinktrace.templates.detection import resolve
from thinktrace.templates.template import Template, text_tokenizer
from thinktrace.templates.tokens import count_tokens

PerResponse = str | Sequence[str | None] | Sequence[Sequence[str | None]] | None


@overload
def parse(
    response: str,
    tokenizer: Any = ...,
    override_tag: str | None = ...,
    model_info: ModelInfo | None = ...,
    calculate_tokens: bool = ...,
    prompt: PerResponse = ...,
    add_generation_reasoning: bool | None = ...,
    *,
    finish_reason: PerResponse = ...,
    anywhere: bool = ...,
) -> ParsedResponse: ...
@overload
def parse(
    response: list[str],
    tokenizer: Any = ...,
    override_tag: str | None = ...,
    model_info: ModelInfo | None = ...,
    calculate_tokens: bool = ...,
    prompt: PerResponse = ...,
    add_generation_reasoning: bool | None = ...,
    *,
    finish_reason: PerResponse = ...,
    anywhere: bool = ...,
) -> list[ParsedResponse]: ...
@overload
def parse(
    response: list[list[str]],
    tokenizer: Any = ...,
    override_tag: str | None = ...,
    model_info: ModelInfo | None = ...,
    calculate_tokens: bool = ...,
    prompt: PerResponse = ...,
    add_generation_reasoning: bool | None = ...,
    *,
    finish_reason: PerResponse = ...,
    anywhere: bool = ...,
) -> list[list[ParsedResponse]]: ...
def parse(
    response: Any,
    tokenizer: Any = None,
    override_tag: str | None = None,
    model_info: ModelInfo | None = None,
    calculate_tokens: bool = False,
    prompt: PerResponse = None,
    add_generation_reasoning: bool | None = None,
    *,
    finish_reason: PerResponse = None,
    anywhere: bool = False,
) -> Any:
    """Split one output, a list, or a `[task][sample]` list; the result has the same shape.

    The format comes from `model_info`, or else from `tokenizer`. `prompt` tells whether each
    output starts inside a block, and `add_generation_reasoning` says so outright. `prompt` and
    `finish_reason` are one value for all, one per task, or one per sample. `calculate_tokens`
    needs the tokenizer.
    """
    info = model_info
    if info is None and tokenizer is None:
        raise ValueError("One of tokenizer or model_info must be provided.")
    if info is None or override_tag is not None:
        info = resolve(Template(tokenizer), info, override_tag)
    split, tag = splitter_of(info, anywhere).split, info.tag_content

    if isinstance(response, str) and prompt is finish_reason is None and not calculate_tokens:
        inside = add_generation_reasoning
        inside = info.prefixed or None if inside is None else inside
        return parsed_response(split(response, inside), tag, None)

    texts, sizes = _flatten(response)
    if isinstance(response, str) and isinstance(prompt, list):
        prompt = prompt[:1]
    prompts = _spread("prompt", prompt, len(texts), sizes)
    reasons = _spread("finish_reason", finish_reason, len(texts), sizes)
    if add_generation_reasoning is None:
        told = {each: starts_inside(each, info) for each in set(prompts)}
    else:
        told = dict.fromkeys(prompts, add_generation_reasoning)
    parsed = [
        parsed_response(split(text, told[own]), tag, reason)
        for text, own, reason in zip(texts, prompts, reasons, strict=True)
    ]
    if calculate_tokens and tokenizer is not None:
        parts = [part for each in parsed for part in (each.reasoning, each.answer)]
        counts = iter(count_tokens(text_tokenizer(tokenizer), parts))
        for each in parsed:
            each.reasoning_token_count, each.answer_token_count = next(counts), next(counts)
    if sizes is None:
        return parsed[0] if isinstance(response, str) else parsed
    remaining = iter(parsed)
    return [[next(remaining) for _ in range(size)] for size in sizes]


def _flatten(response: Any) -> tuple[list[str], list[int] | None]:
    """The texts, and for nested input the number in each task."""
    texts = list(response) if _is_list(response) else [response]
    sizes = None
    if texts and not isinstance(texts[0], str) and all(map(_is_list, texts)):
        tasks = [list(task) for task in texts]
        texts, sizes = [text for task in tasks for text in task], list(map(len, tasks))
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise TypeError(f"Response {index} must be a string, not {type(text).__name__}.")
    return texts, sizes


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | dict)


def _spread(name: str, given: Any, total: int, sizes: list[int] | None) -> list[str | None]:
    """One value for each response."""
    values = list(given) if _is_list(given) else [given]
    if sizes is not None and len(values) == len(sizes):
        values = [
            each
            for value, size in zip(values, sizes, strict=True)
            for each in (value if _is_list(value) else [value] * size)
        ]
    if not all(value is None or isinstance(value, str) for value in values):
        raise TypeError(f"Each {name} must be a string. Render messages with apply_chat_template.")
    if len(values) <= 1:
        return (values or [None]) * total
    if len(values) != total:
        raise ValueError(
            f"There are {len(values)} values of {name} for {total} responses. "
            "Give one for all, one per task, or one per sample."
        )
    return values
