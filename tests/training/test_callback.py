import json
import random

import numpy
import pytest
import torch
from datasets import Dataset
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from thinker import ANSWER_ONLY, PROMPTS, arguments, conversation, load, logged, trainer_for
from trl import SFTConfig, SFTTrainer

from thinktrace import CollapseCallback, apply_chat_template

THINKS = "thinktrace/p_think"


def test_a_collapse_is_foretold_seen_and_drawn(thinker, tmp_path, caplog, cli, page, monkeypatch):
    monkeypatch.setenv("TENSORBOARD_LOGGING_DIR", str(tmp_path / "board"))
    callback = CollapseCallback(generate_every=20, max_tokens=30)
    trainer = trainer_for(thinker, tmp_path, [callback], report_to="tensorboard")
    trainer.train()

    thinks = logged(trainer, THINKS)
    assert list(thinks) == [0, 2, 4, 8, 16, 20]
    assert thinks[0] > 0.85 > 0.2 > thinks[20]
    assert callback.audit.counts["empty_block"] == 16
    assert caplog.text.count("Reasoning is collapsing") == 1
    assert logged(trainer, "thinktrace/er")[20] == 1
    board = EventAccumulator(str(tmp_path / "board")).Reload()
    assert [event.step for event in board.Scalars(f"train/{THINKS}")] == list(thinks)

    outcome = cli("compare", tmp_path / "collapse.jsonl", "--html", tmp_path / "curve.html")
    assert (outcome.code, "COLLAPSE" in outcome.out) == (1, True)
    page.goto((tmp_path / "curve.html").as_uri())
    dots = [dot.bounding_box() for dot in page.locator(".curve circle[fill*=vr]").all()]
    assert len(dots) == 6
    assert dots[-1]["y"] > dots[0]["y"] + 100


@pytest.mark.parametrize("options", [{}, {"generate_every": 20, "max_tokens": 30}])
def test_an_answer_inside_the_block_is_a_collapse(options, thinker, tmp_path, caplog, cli):
    callback = CollapseCallback(**options)
    trainer = trainer_for(thinker, tmp_path, [callback], lora=False, learning_rate=2e-3)
    tokenizer = load(thinker)[1]
    prompts = [
        apply_chat_template([{"role": "user", "content": text}], tokenizer, think_prefix="Blue.")
        for text in PROMPTS
    ]
    rows = [tokenizer.encode(prompt + tokenizer.eos_token) for prompt in prompts]
    trainer.train_dataset = [{"input_ids": ids, "labels": ids} for ids in rows]
    trainer.train()
    assert min(logged(trainer, THINKS).values()) > 0.9  # the probe alone shows nothing
    assert logged(trainer, "thinktrace/unclosed")[20] == 1
    assert f"answers inside its block: at step {callback.collapsed_at}," in caplog.text
    shown = cli("compare", tmp_path / "collapse.jsonl", "--html", tmp_path / "curve.html")
    assert (shown.code, "ended inside 100%" in shown.out) == (1, True)
    assert "ended inside 100%" in (tmp_path / "curve.html").read_text()
    # As `jq -S` leaves it.
    points = map(json.loads, (path := tmp_path / "collapse.jsonl").read_text().splitlines())
    path.write_text("".join(json.dumps(point, sort_keys=True) + "\n" for point in points))
    assert cli("compare", path).out == shown.out


def test_it_samples_nothing_while_traces_begin_as_before(thinker, tmp_path):
    callback = CollapseCallback()
    trainer = trainer_for(thinker, tmp_path, [callback], learning_rate=1e-5, max_steps=4)
    trainer.train()
    assert list(logged(trainer, THINKS)) == [0, 2, 4]
    assert not logged(trainer, "thinktrace/unclosed")


def test_it_stops_an_sft_trainer_on_raw_data(thinker, tmp_path):
    model, tokenizer = load(thinker)
    data = Dataset.from_list([{"messages": conversation(p, "It is blue.")} for p in PROMPTS])
    callback = CollapseCallback(every=1, action="stop")
    config = arguments(tmp_path, SFTConfig, assistant_only_loss=True)
    trainer = SFTTrainer(model, config, train_dataset=data, processing_class=tokenizer)
    trainer.add_callback(callback)
    trainer.train()
    assert trainer.state.global_step == callback.collapsed_at < 10
    assert list(logged(trainer, "mean_token_accuracy")) == list(logged(trainer, "loss"))


@pytest.mark.parametrize("lora", [True, False])
def test_training_is_unchanged(thinker, tmp_path, lora):
    def run(*callbacks):
        options = {"max_steps": 6, "gradient_checkpointing": True, "logging_steps": 2}
        trainer = trainer_for(thinker, tmp_path, list(callbacks), ANSWER_ONLY, lora, **options)
        trainer.train()
        draws = random.random(), numpy.random.rand(), torch.rand(1).item()
        weights = [weight.tolist() for weight in trainer.model.parameters()]
        return logged(trainer, "loss"), draws, weights

    assert run(CollapseCallback(every=1, generate_every=3, max_tokens=8)) == run()


@pytest.mark.parametrize("curve_kept", [True, False])
def test_a_resumed_run_is_held_against_step_0(thinker, tmp_path, curve_kept):
    def run(**resume):
        saving = {"save_strategy": "steps", "save_steps": 10}
        trainer_for(thinker, tmp_path, [CollapseCallback(every=5)], **saving).train(**resume)
        lines = map(json.loads, (tmp_path / "collapse.jsonl").read_text().splitlines())
        return {line["step"]: line["p_think"] for line in lines}

    whole = run()
    if not curve_kept:
        (tmp_path / "collapse.jsonl").unlink()
    resumed = run(resume_from_checkpoint=str(tmp_path / "checkpoint-10"))
    steps = [0, 5, 10, 15, 20] if curve_kept else [0, 15, 20]
    assert resumed == pytest.approx({step: whole[step] for step in steps}, abs=1e-4)


def test_bad_options():
    for options in ({"every": 0}, {"action": "halt"}, {"tolerance": 10}):
        with pytest.raises(ValueError, match=next(iter(options))):
            CollapseCallback(**options)
