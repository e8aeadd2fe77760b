"""Which way of fine-tuning on answers keeps a model thinking, and does it still learn?

    python examples/study/study.py --out study

Needs the `train` extra. Run it again to go on where it stopped. The task is word problems whose
answer must end in a house format, `TOTAL=84 units`, which no prompt mentions: only the fine-tune
can teach it. Writes results.md and curves.html into the output folder.
"""

import argparse
import gc
import json
import random
import re
import subprocess
import sys
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    Trainer,
    TrainingArguments,
    set_seed,
)

import thinktrace
from thinktrace import MaskType

ANSWER_ONLY = MaskType.PROMPT | MaskType.THINK
ARMS = ("empty-block", "no-block", "masked", "anchored", "own-traces", "repaired")
SEEDED_ARMS = ("masked", "anchored")
TEMPERATURE = 0.6
PROBLEMS = (
    ("A shop gets {a} crates with {b} {goods} in each. How many {goods} is that?", int.__mul__),
    ("One shelf holds {a} {goods} and another {b}. How many {goods} is that?", int.__add__),
    ("Each of {a} children brings {b} {goods}. How many {goods} is that?", int.__mul__),
)


def problems(count, seed, system):
    rng, rows = random.Random(seed), {}
    while len(rows) < count:
        (text, work), a, b = rng.choice(PROBLEMS), rng.randint(3, 19), rng.randint(3, 19)
        question = text.format(a=a, b=b, goods=rng.choice(["pears", "tiles", "candles", "bolts"]))
        messages = [{"role": "system", "content": system}] * bool(system)
        messages.append({"role": "user", "content": question})
        messages.append({"role": "assistant", "content": f"TOTAL={work(a, b)} units"})
        rows[question] = {"messages": messages, "reference": str(work(a, b))}
    return list(rows.values())


def in_house_format(answer, reference):
    return re.findall(r"TOTAL=(\d+) units", answer)[-1:] == [reference]


class Study:
    def __init__(self, args):
        self.args, self.out = args, args.out
        self.tokenizer = AutoTokenizer.from_pretrained(args.model)
        rows = problems(args.questions + args.steps, 0, args.system)
        self.held_out, self.data = rows[: args.questions], rows[args.questions :]
        self.probed = self.held_out[:8]
        self.generation = {"model": args.model, "max_tokens": args.max_tokens, "seed": 0}
        self.generation |= {"temperature": TEMPERATURE, "top_p": 1, "top_k": 0}

    def rows(self, arm):
        if arm == "empty-block":
            return list(thinktrace.apply_mask(self.data, self.tokenizer, MaskType.PROMPT))
        if arm == "no-block":
            return [self.without_block(row) for row in self.data]
        if arm == "own-traces":
            path = self.out / "traces.jsonl"
            thinktrace.distill(self.data, path, tries=1, grader="number", **self.generation)
            rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
            return [self.with_trace(row) for row in rows]
        return list(thinktrace.apply_mask(self.data, self.tokenizer, ANSWER_ONLY))

    def without_block(self, row):
        prompt = thinktrace.apply_chat_template(
            row["messages"][:-1],
            self.tokenizer,
            add_generation_prompt=True,
            add_generation_reasoning=False,
        )
        ids = self.tokenizer.encode(prompt, add_special_tokens=False)
        (masked,) = thinktrace.apply_mask([row], self.tokenizer, ANSWER_ONLY)
        answer = [label for label in masked["labels"] if label != -100]
        return {"input_ids": ids + answer, "labels": [-100] * len(ids) + answer}

    def with_trace(self, row):
        masked = MaskType.PROMPT if row["messages"][-1].get("reasoning") else ANSWER_ONLY
        return thinktrace.apply_mask([row], self.tokenizer, masked)[0]

    def train(self, arm, seed):
        """Return the adapter's folder."""
        folder = self.out / f"{arm}-{seed}"
        if (folder / "adapter").exists():
            return folder / "adapter"
        if arm == "repaired":
            options = {"limit": 8, "confirm": 0}  # the arm's own sampling confirms it
            thinktrace.repair(
                self.train("empty-block", 0), self.probed, folder / "adapter", **options
            )
            return folder / "adapter"
        rows = self.rows(arm)
        set_seed(seed)
        model = AutoModelForCausalLM.from_pretrained(self.args.model, dtype="auto")
        model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
        callbacks = [thinktrace.CollapseCallback(self.probed, tokenizer=self.tokenizer)]
        if arm == "anchored":
            options = {"traces": self.args.anchor_traces, "max_tokens": self.args.max_tokens}
            callbacks.append(thinktrace.AnchorLoss(self.args.anchor_weight, **options))
        arguments = TrainingArguments(
            folder,
            max_steps=self.args.steps,
            per_device_train_batch_size=1,
            learning_rate=self.args.learning_rate,
            lr_scheduler_type="constant",
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            seed=seed,
            use_cpu=not torch.accelerator.is_available(),
        )
        trainer = Trainer(
            model, arguments, DataCollatorForSeq2Seq(self.tokenizer), rows, callbacks=callbacks
        )
        trainer.train()
        trainer.save_state()
        model.save_pretrained(folder / "saving")
        (folder / "saving").rename(folder / "adapter")
        del model, trainer, callbacks
        gc.collect()
        return folder / "adapter"

    def measure(self, name, adapter):
        """One line of the table."""
        path = self.out / f"{name}.md"
        if not path.exists():
            shared = {"adapter": adapter and str(adapter)}
            run = self.out / f"{name}.jsonl"
            stats = thinktrace.eval(
                self.held_out, run, grader=in_house_format, **shared, **self.generation
            ).stats
            probe = thinktrace.probe(
                self.args.model, self.held_out, temperature=TEMPERATURE, **shared
            )
            rates = {"vr": stats.vr, "er": stats.er, "tr": stats.tr, "mr": stats.mr}
            cells = [
                "{:.0%} ({:.0%} to {:.0%})".format(rate, *stats.intervals[key])
                for key, rate in (rates | {"pass_at_1": stats.pass_at_1}).items()
            ]
            chances = f"{probe.p_empty:.1%} | {probe.p_missing:.1%}"
            path.write_text(f"| {name} | {chances} | {' | '.join(cells)} |\n", encoding="utf-8")
        return path.read_text(encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--system", default="Be helpful. /think")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", type=int, default=3, help="for masked and anchored")
    parser.add_argument("--steps", type=int, default=16)
    parser.add_argument("--learning-rate", type=float, default=5e-5)
    parser.add_argument("--anchor-weight", type=float, default=1.0)
    parser.add_argument("--anchor-traces", type=int, default=0)
    parser.add_argument("--questions", type=int, default=16)
    parser.add_argument("--max-tokens", type=int, default=640)
    parser.add_argument("--curves-only", action="store_true", help="train and probe; don't sample")
    args = parser.parse_args()

    args.out.mkdir(parents=True, exist_ok=True)
    fixed = {
        k: v for k, v in vars(args).items() if k not in ("out", "arms", "seeds", "curves_only")
    }
    settings = args.out / "settings.json"
    if settings.exists() and json.loads(settings.read_text()) != fixed:
        parser.error(f"{args.out} holds a study with other settings. Choose another folder.")
    settings.write_text(json.dumps(fixed, indent=2) + "\n")

    study = Study(args)
    for seed in range(args.seeds):
        for arm in args.arms:
            if seed == 0 or arm in SEEDED_ARMS:
                study.train(arm, seed)
    curves = sorted(args.out.glob("*/collapse.jsonl"))
    chart = [
        sys.executable,
        "-m",
        "thinktrace",
        "compare",
        *curves,
        "--html",
        args.out / "curves.html",
    ]
    # Exit 1 only says that an arm collapsed.
    if subprocess.run(chart, check=False).returncode > 1 or args.curves_only:
        return
    lines = [
        "| Arm | Probe: empty | Probe: missing | VR | ER | TR | MR | Accuracy |\n",
        "|---" * 8 + "|\n",
    ]
    lines.append(study.measure("base", None))
    lines += [study.measure(arm, study.train(arm, 0)) for arm in args.arms]
    (args.out / "results.md").write_text("".join(lines), encoding="utf-8")
    print("".join(lines))


if __name__ == "__main__":
    main()
