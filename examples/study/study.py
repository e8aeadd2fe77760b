"""Which way of fine-tuning on answers keeps a model thinking, and does it still learn?

    python examples/study/study.py --out study

Needs the `train` extra. Run it again to go on where it stopped. The task is to name capitals in a
house format, `CITY=Oslo (capital)`, which no prompt mentions: only the fine-tune can teach it. Such
questions get short traces, which a CPU can afford. Writes results.md and curves.html.
"""

import argparse
import gc
import json
import random
import shutil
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
HEADER = "| Arm | Probe | VR | Empty / truncated / missing | Accuracy | With thinking off |\n"
CAPITALS = """Austria:Vienna Belgium:Brussels Bulgaria:Sofia Canada:Ottawa Chile:Santiago
Croatia:Zagreb Cuba:Havana Denmark:Copenhagen Ecuador:Quito Egypt:Cairo Estonia:Tallinn
Finland:Helsinki France:Paris Germany:Berlin Ghana:Accra Greece:Athens Hungary:Budapest
Iran:Tehran Iraq:Baghdad Ireland:Dublin Italy:Rome Jamaica:Kingston Japan:Tokyo Jordan:Amman
Kenya:Nairobi Latvia:Riga Lebanon:Beirut Lithuania:Vilnius Morocco:Rabat Nepal:Kathmandu
Norway:Oslo Peru:Lima Poland:Warsaw Portugal:Lisbon Qatar:Doha Romania:Bucharest Senegal:Dakar
Serbia:Belgrade Slovakia:Bratislava Slovenia:Ljubljana Spain:Madrid Sweden:Stockholm
Thailand:Bangkok Tunisia:Tunis Uganda:Kampala Uruguay:Montevideo Vietnam:Hanoi Zambia:Lusaka"""


def questions(system):
    rows = []
    for country, city in (pair.split(":") for pair in CAPITALS.split()):
        messages = [{"role": "system", "content": system}] * bool(system)
        messages.append({"role": "user", "content": f"What is the capital of {country}?"})
        messages.append({"role": "assistant", "content": f"CITY={city} (capital)"})
        rows.append({"messages": messages, "reference": city})
    random.Random(0).shuffle(rows)
    return rows


def in_house_format(answer, reference):
    return f"CITY={reference} (capital)" in answer


def names_city(answer, reference):
    return reference in answer


class Study:
    def __init__(self, args):
        self.args, self.out, self.base = args, args.out, None
        self.tokenizer = AutoTokenizer.from_pretrained(args.model)
        rows = questions(args.system)
        self.held_out, self.data = rows[: args.questions], rows[::-1][: min(args.steps, 24)]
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
            self.free_memory()
            thinktrace.distill(self.data, path, tries=1, grader=names_city, **self.generation)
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
        folder = self.out / f"{arm}-{seed}"
        if (folder / "adapter").exists():
            return
        rows = self.rows(arm)
        if self.base is None:
            self.base = AutoModelForCausalLM.from_pretrained(self.args.model, dtype=self.args.dtype)
        set_seed(seed)
        lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear")
        model = get_peft_model(self.base, lora)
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
        self.base = model.unload()

    def free_memory(self):
        """`distill`, `repair` and `eval` load a model of their own."""
        self.base = None
        gc.collect()

    def repair(self):
        folder = self.out / "repaired-0"
        if not (folder / "repair.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            self.free_memory()
            tuned = self.out / "empty-block-0" / "adapter"
            # The arm's own sampling confirms it.
            result = thinktrace.repair(tuned, self.probed, folder / "adapter", confirm=0)
            found = {"scale": result.scale, "p_think": result.repaired.p_think}
            (folder / "repair.json").write_text(json.dumps(found) + "\n")

    def chance_of_thinking(self, arm):
        """The probe after training, for each seed."""
        if arm == "repaired":
            found = json.loads((self.out / "repaired-0" / "repair.json").read_text())
            return "{p_think:.1%} at scale {scale:.2f}".format(**found)
        files = sorted(self.out.glob(f"{'*' if arm == 'base' else arm}-*/collapse.jsonl"))
        curves = [[json.loads(line) for line in file.read_text().splitlines()] for file in files]
        points = curves[0][:1] if arm == "base" else [curve[-1] for curve in curves]
        return ", ".join(
            f"{point['p_think']:.1%}" + "†" * ((point.get("unclosed") or 0) >= 0.5)
            for point in points
        )

    def measure(self, arm):
        """One line of the table. A finished run is only read again."""
        self.free_memory()
        adapter = None if arm == "base" else str(self.out / f"{arm}-0" / "adapter")
        options = {"adapter": adapter, "grader": in_house_format, **self.generation}
        stats = thinktrace.eval(self.held_out, self.out / f"{arm}.jsonl", **options).stats
        failures = " / ".join(f"{round(r * stats.total)}" for r in (stats.er, stats.tr, stats.mr))
        cells = [arm, self.chance_of_thinking(arm), rate(stats, "vr"), failures]
        cells += [rate(stats, "pass_at_1"), ""]
        if arm in SEEDED_ARMS:
            # These two trained the answer after an empty block, which is where it then stands.
            self.free_memory()
            rows = questions(self.args.system.replace("/think", "/no_think"))[: len(self.held_out)]
            options |= {"switches": {"enable_thinking": False}, "max_tokens": 24}
            stats = thinktrace.eval(rows, self.out / f"{arm}-off.jsonl", **options).stats
            cells[-1] = rate(stats, "pass_at_1")
        return f"| {' | '.join(cells)} |\n"


def rate(stats, name):
    return "{:.0%} ({:.0%} to {:.0%})".format(getattr(stats, name), *stats.intervals[name])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--system", default="Be helpful. /think")
    parser.add_argument("--dtype", default="auto", help="to train in; float32 on an older CPU")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=ARMS)
    parser.add_argument("--seeds", type=int, default=3, help="for masked and anchored")
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--anchor-weight", type=float, default=1.0)
    parser.add_argument("--anchor-traces", type=int, default=0)
    parser.add_argument("--questions", type=int, choices=range(1, 25), default=16, metavar="N")
    parser.add_argument("--max-tokens", type=int, default=384)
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
    for arm in dict.fromkeys("empty-block" if arm == "repaired" else arm for arm in args.arms):
        for seed in range(args.seeds if arm in SEEDED_ARMS else 1):
            study.train(arm, seed)
    if "repaired" in args.arms:
        study.repair()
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
    lines = [HEADER, "|---" * 6 + "|\n"]
    lines += [study.measure(arm) for arm in ("base", *args.arms)]
    lines.append("\n† The callback saw the model answer inside its block.\n")
    (args.out / "results.md").write_text("".join(lines), encoding="utf-8")
    print("".join(lines))


if __name__ == "__main__":
    main()
