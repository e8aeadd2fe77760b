"""What share of a LoRA run of 500 steps goes to `CollapseCallback` with its defaults?

With fewer --steps, the share is worked out from the mean step and the mean probe.
"""

import argparse
import json
import tempfile
import time
from statistics import fmean

import torch
from peft import LoraConfig, get_peft_model
from timing import EXAMPLES, finish, hold
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
)

import thinktrace

RUN_STEPS = 500
PROBED_STEPS = (2, 4, 8, 16, 32, 100, 200, 300, 400, 500)


class Timed(thinktrace.CollapseCallback):
    def on_train_begin(self, *arguments, **keywords):
        start = time.perf_counter()
        super().on_train_begin(*arguments, **keywords)
        self.last = time.perf_counter()
        self.beginning, self.steps, self.own = self.last - start, [], {}

    def on_step_end(self, args, state, control, **keywords):
        start = time.perf_counter()
        self.steps.append(start - self.last)
        super().on_step_end(args, state, control, **keywords)
        self.last = time.perf_counter()
        self.own[state.global_step] = self.last - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--tag", help="for a model whose template shows no reasoning")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--steps", type=int, choices=(4, 8, 16, 32, RUN_STEPS), default=4)
    args = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=args.dtype)
    model = get_peft_model(model, LoraConfig(r=16, target_modules="all-linear"))
    lines = (EXAMPLES / "questions.jsonl").read_text(encoding="utf-8").splitlines()
    data = [
        {"system": "Be helpful. /think", "instruction": each["prompt"], "output": each["reference"]}
        for each in map(json.loads, lines)
    ]
    rows = thinktrace.apply_mask(data, tokenizer, override_tag=args.tag)
    timed = Timed(tokenizer=tokenizer, tag=args.tag)
    with tempfile.TemporaryDirectory() as folder:
        # One short row a step is the hard case: a larger batch makes the share smaller.
        arguments = TrainingArguments(
            folder,
            max_steps=args.steps,
            per_device_train_batch_size=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=not torch.accelerator.is_available(),
        )
        Trainer(
            model, arguments, DataCollatorForSeq2Seq(tokenizer), rows, callbacks=[timed]
        ).train()

    # The first step also warms up.
    step, probe = (
        fmean(timed.steps[1:]),
        fmean(timed.own[s] for s in PROBED_STEPS if s <= args.steps),
    )
    own, training = sum(timed.own.values()), sum(timed.steps)
    if args.steps < RUN_STEPS:
        own, training = len(PROBED_STEPS) * probe, RUN_STEPS * step
    share = (timed.beginning + own) / training
    print(f"step {step:.2f} s, audit and first probe {timed.beginning:.1f} s, probe {probe:.1f} s")
    print(f"{share:.1%} of {RUN_STEPS} steps" + hold(share < 0.05, "5%"))
    finish()


if __name__ == "__main__":
    main()
