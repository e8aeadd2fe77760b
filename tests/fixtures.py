"""Cases, real templates and real tokenizers for the tests."""

import copy
import json
from functools import cache
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).parent.parent
SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BIG_MODEL = "HuggingFaceTB/SmolLM3-3B"
TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
TEMPLATE_FILES = sorted(path.name for path in TEMPLATES.glob("*.jinja"))


def cases(name):
    lines = (ROOT / "tests" / "cases" / f"{name}.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line) for line in lines]


@cache
def real_tokenizer(name=SMALL_MODEL):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(name)


def with_template(source):
    """The small model's tokenizer with another template: one of trl's files, or Jinja text."""
    tokenizer = copy.copy(real_tokenizer())
    is_file = source in TEMPLATE_FILES
    tokenizer.chat_template = (TEMPLATES / source).read_text("utf-8") if is_file else source
    return tokenizer


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return path


def shown(tokenizer, row):
    """A training row as text, with what is trained between « and »."""
    runs = groupby(zip(row["input_ids"], row["labels"], strict=True), lambda pair: pair[1] != -100)
    pieces = ((on, tokenizer.decode([token for token, _ in run])) for on, run in runs)
    return "".join(f"«{piece}»" if on else piece for on, piece in pieces)
