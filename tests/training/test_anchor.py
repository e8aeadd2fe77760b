import json
import os
import subprocess
import sys

import pytest
import torch
from fixtures import ROOT
from thinker import ANSWER_ONLY, PROMPTS, arguments, blue_rows, load, logged, trainer_for
from trl import SFTConfig, SFTTrainer

import thinktrace
from thinktrace import AnchorLoss, CollapseCallback, MaskType


def trained(trainer):
    return torch.cat([p.detach().flatten() for p in trainer.model.parameters() if p.requires_grad])


@pytest.mark.parametrize("lora", [True, False])
def test_it_holds_the_model_while_the_task_is_learnt(thinker, tmp_path, lora):
    def run(*callbacks):
        options = {"max_steps": 40, "learning_rate": 1e-2 if lora else 2e-3}
        trainer = trainer_for(
            thinker, tmp_path, [CollapseCallback(), *callbacks], ANSWER_ONLY, lora, **options
        )
        trainer.train()
        chances = logged(trainer, "thinktrace/p_think")
        return trainer, abs(chances[40] - chances[0])

    masked, drift = run()
    anchored, held = run(AnchorLoss(batch_size=2, traces=8, max_tokens=30))
    assert held < min(0.05, drift / 2)
    assert logged(anchored, "loss")[40] < logged(masked, "loss")[40] + 0.1
    assert logged(anchored, "thinktrace/anchor_kl")[1] == pytest.approx(0, abs=1e-5)
    tasks = [{"prompt": prompt, "reference": "It is blue."} for prompt in PROMPTS]
    options = {"tokenizer": load(thinker)[1], "max_tokens": 30, "temperature": 0, "grader": "exact"}
    stats = thinktrace.eval(tasks, model=anchored.model, progress=False, **options).stats
    assert (stats.vr, stats.pass_at_1) == (1, 1)


def sft_weights(thinker, output, weight, **options):
    """After plain gradient steps over the whole set, however it is cut into batches."""
    model, tokenizer = load(thinker)
    for module in model.modules():
        if hasattr(module, "attention_dropout"):
            module.attention_dropout = 0.0
    config = arguments(
        output, SFTConfig, optim="sgd", max_steps=3, learning_rate=0.02, max_grad_norm=0, **options
    )
    rows, callbacks = blue_rows(tokenizer, MaskType.PROMPT), [AnchorLoss(weight, prompts=PROMPTS)]
    trainer = SFTTrainer(
        model, config, train_dataset=rows, processing_class=tokenizer, callbacks=callbacks
    )
    trainer.train()
    return trained(trainer)


def test_accumulation_and_packing_leave_its_strength_alone(thinker, tmp_path):
    plain = sft_weights(thinker, tmp_path, 3, per_device_train_batch_size=16)
    without = sft_weights(thinker, tmp_path, 0, per_device_train_batch_size=16)
    effect = (plain - without).norm()
    assert effect > 1e-3
    for options in ({"gradient_accumulation_steps": 4}, {"packing": True}):
        assert (sft_weights(thinker, tmp_path, 3, **options) - plain).norm() < effect / 100


def test_a_resumed_run_without_an_adapter_keeps_its_reference(thinker, tmp_path):
    def run(**resume):
        options = {"max_steps": 8, "learning_rate": 2e-3, "save_strategy": "steps", "save_steps": 4}
        trainer = trainer_for(
            thinker, tmp_path, [AnchorLoss(traces=2, max_tokens=30)], lora=False, **options
        )
        trainer.train(**resume)
        return trained(trainer)

    whole, checkpoint = run(), str(tmp_path / "checkpoint-4")
    assert torch.allclose(run(resume_from_checkpoint=checkpoint), whole, atol=1e-5)
    (tmp_path / "anchor.pt").unlink()
    with pytest.raises(ValueError, match="Resuming needs"):
        run(resume_from_checkpoint=checkpoint)


TWO_PROCESSES = """
import json, sys
from thinker import trainer_for
from thinktrace import AnchorLoss, CollapseCallback

callbacks = [CollapseCallback(every=1, action="stop"), AnchorLoss(0.1)]
trainer = trainer_for(*sys.argv[1:], callbacks, ddp_backend="gloo", gradient_accumulation_steps=2)
trainer.train()
weights = [p.sum().item() for p in trainer.model.parameters()]
with open(f"{sys.argv[2]}/rank-{trainer.args.process_index}.json", "w") as file:
    json.dump([trainer.args.world_size, trainer.state.global_step, weights], file)
"""


def test_two_processes_stay_in_step_and_stop_together(thinker, tmp_path):
    (tmp_path / "train.py").write_text(TWO_PROCESSES)
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launch += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
    environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    command = [*launch, tmp_path / "train.py", thinker, tmp_path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    first, second = (json.loads((tmp_path / f"rank-{n}.json").read_text()) for n in (0, 1))
    assert first == second
    assert first[0] == 2
    assert len((tmp_path / "collapse.jsonl").read_text().splitlines()) == first[1] + 1 < 12
    assert done.stderr.count("Reasoning is collapsing") == 1
