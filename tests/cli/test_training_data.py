"""`audit` and `prepare`, with the real trainers."""

import json

import pytest
import torch
from datasets import Dataset, load_dataset
from fixtures import TEMPLATES, shown, with_template, write_jsonl
from transformers import (
    DataCollatorForSeq2Seq,
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainingArguments,
)
from trl import SFTConfig, SFTTrainer

from thinktrace import audit

ANSWERS = [
    {
        "messages": [
            {"role": "user", "content": f"Double {n}."},
            {"role": "assistant", "content": f"{2 * n}"},
        ]
    }
    for n in (1, 20, 300)
]
TRACED = {"question": "Halve 8.", "answer": "4", "reasoning": "Half of 8."}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    with_template("qwen3.jinja").save_pretrained(folder)
    return folder


def tiny_model(tokenizer):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    config = LlamaConfig(vocab_size=len(tokenizer), num_attention_heads=2, **sizes)
    return LlamaForCausalLM(config)


def settings(kind, folder, **more):
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    return kind(str(folder), use_cpu=True, bf16=False, **quiet, **more)


def test_audit_names_the_risk_shows_a_row_and_gives_the_fix(cli, tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [*ANSWERS, TRACED])
    outcome = cli("audit", data, "--model", TEMPLATES / "qwen3.jinja")
    assert outcome.code == 1
    for part in (
        "data.jsonl, line 1",
        "<think>\\n\\n</think>\\n\\n2<|im_end|>",
        "thinktrace prepare",
    ):
        assert part in outcome.out
    found = json.loads(cli("audit", data, "--model", TEMPLATES / "qwen3.jinja", "--json").out)
    assert (found["counts"]["empty_block"], found["counts"]["reasoning"]) == (3, 1)


def test_trained_tokens_are_coloured_on_a_terminal(cli, model, tmp_path, monkeypatch):
    cli(
        "prepare",
        write_jsonl(tmp_path / "a.jsonl", ANSWERS),
        "--model",
        model,
        "-o",
        tmp_path / "b.jsonl",
    )
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[1;32m2<|im_end|>" in cli("audit", tmp_path / "b.jsonl", "--model", model).out


@pytest.mark.parametrize("packing", [False, True])
def test_audit_catches_trls_assistant_only_loss_on_qwen3(tmp_path, packing):
    tokenizer = with_template("qwen3.jinja")
    trainer = SFTTrainer(
        tiny_model(tokenizer),
        settings(SFTConfig, tmp_path, assistant_only_loss=True, packing=packing),
        train_dataset=Dataset.from_list(ANSWERS),
        processing_class=tokenizer,
    )
    for report in (audit(trainer), audit(trainer.train_dataset, tokenizer)):
        assert {finding: n for finding, n in report.counts.items() if n} == {"empty_block": 3}
        assert report.risky


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
@pytest.mark.parametrize("sft", [False, True], ids=["Trainer", "SFTTrainer"])
def test_trainers_take_a_prepared_set_and_its_labels_reach_the_loss(
    cli, model, tmp_path, kind, sft
):
    data, output = write_jsonl(tmp_path / "in.jsonl", [*ANSWERS, TRACED]), tmp_path / f"out.{kind}"
    assert cli("prepare", data, "--model", model, "-o", output).code == 0
    assert cli("audit", output, "--model", model).code == 0
    loader = kind.removesuffix("l")
    rows = load_dataset(loader, data_files=str(output), split="train", cache_dir=str(tmp_path))
    tokenizer = with_template("qwen3.jinja")
    network = tiny_model(tokenizer)
    sums = [
        network(torch.tensor([row["input_ids"]]), labels=torch.tensor([row["labels"]])).loss.item()
        * sum(label != -100 for label in row["labels"])
        for row in rows
    ]
    expected = sum(sums) / sum(label != -100 for row in rows for label in row["labels"])
    steps = {
        "max_steps": 3,
        "per_device_train_batch_size": 4,
        "logging_steps": 1,
        "learning_rate": 0.01,
    }
    if sft:
        config = settings(SFTConfig, tmp_path, **steps)
        trainer = SFTTrainer(network, config, train_dataset=rows, processing_class=tokenizer)
    else:
        config = settings(TrainingArguments, tmp_path, **steps)
        trainer = Trainer(network, config, DataCollatorForSeq2Seq(tokenizer), rows)
    batch = next(iter(trainer.get_train_dataloader()))
    seen = sorted(labels[labels != -100].tolist() for labels in batch["labels"])
    assert seen == sorted([label for label in row["labels"] if label != -100] for row in rows)
    trainer.train()
    losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
    assert losses[0] == pytest.approx(expected, abs=1e-4)
    assert losses[2] < losses[0]


@pytest.mark.parametrize(
    ("train", "answer_only", "traced"),
    [
        ("traces", "</think>\n\n«2<", "«<think>\nHalf of 8."),
        ("answers", "</think>\n\n«2<", "</think>\n\n«4<"),
        ("blocks", "«<think>\n\n</think>", "«<think>\nHalf of 8."),
    ],
)
def test_what_prepare_trains(cli, model, tmp_path, train, answer_only, traced):
    data, output = write_jsonl(tmp_path / "in.jsonl", [ANSWERS[0], TRACED]), tmp_path / "out.jsonl"
    cli("prepare", data, "--model", model, "-o", output, "--train", train)
    first, second = (
        shown(with_template(None), json.loads(r)) for r in output.read_text().splitlines()
    )
    assert answer_only in first
    assert traced in second
    assert first.startswith("<|im_start|>user")


def test_prepare_counts_all_that_it_leaves_out(cli, model, tmp_path):
    rows = [
        TRACED,
        {"prompt": "a", "completion": ""},
        {"prompt": "a " * 99, "completion": "b"},
        {"x": 1},
    ]
    arguments = ["prepare", write_jsonl(tmp_path / "in.jsonl", rows), "--model", model]
    arguments += ["-o", tmp_path / "out.parquet", "--max-length", "60"]
    refused = cli(*arguments)
    assert (refused.code, "in.jsonl, line 4" in refused.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]
    found = json.loads(cli(*arguments, "--skip-bad", "--json").out)
    assert [found[key] for key in ("rows", "dropped_empty", "dropped_overlong", "skipped")] == [
        1
    ] * 4


@pytest.mark.parametrize(
    ("output", "options", "cause"),
    [
        ("in.jsonl", [], "also an input"),
        ("out.csv", [], ".parquet"),
        ("out.jsonl", ["--max-length", "3"], "No row is left"),
        ("out.jsonl", ["--model", TEMPLATES / "qwen3.jinja"], "no tokenizer"),
        ("out.jsonl", ["--switch", "thinking"], "NAME=VALUE"),
    ],
)
def test_prepare_refuses(cli, model, tmp_path, output, options, cause):
    data = write_jsonl(tmp_path / "in.jsonl", ANSWERS)
    outcome = cli("prepare", data, "--model", model, "-o", tmp_path / output, *options)
    assert (outcome.code, cause in outcome.err) == (2, True)
    assert list(tmp_path.iterdir()) == [data]
