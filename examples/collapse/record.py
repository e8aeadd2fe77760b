"""Record a model's outputs before and during a fine-tune on answer-only data.

    python examples/collapse/record.py

Writes base.jsonl, step-1.jsonl and step-8.jsonl beside this file. Needs the `train` extra.
The fine-tune makes the common mistake: the empty think block is part of the loss.
"""

import argparse
import json
import random
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

HERE = Path(__file__).parent
SYSTEM = "Be helpful. /think"
RECORDED_STEPS = (1, 8)


def render(tokenizer, question):
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)


def record(model, tokenizer, questions, path, max_tokens):
    prompts = [render(tokenizer, question["prompt"]) for question in questions]
    batch = tokenizer(prompts, return_tensors="pt", padding=True, add_special_tokens=False)
    torch.manual_seed(0)
    model.eval()
    output = model.generate(
        **batch, max_new_tokens=max_tokens, do_sample=True, temperature=0.6, top_p=0.95
    )
    rows = output[:, batch["input_ids"].shape[1] :].tolist()
    with path.open("w", encoding="utf-8") as file:
        for question, prompt, tokens in zip(questions, prompts, rows, strict=True):
            stopped = tokenizer.eos_token_id in tokens
            if stopped:
                tokens = tokens[: tokens.index(tokenizer.eos_token_id)]
            response = tokenizer.decode(tokens, skip_special_tokens=False)
            sample = {
                "id": question["id"],
                "prompt": prompt,
                "response": response,
                "finish_reason": "stop" if stopped else "length",
                "reference": question["reference"],
            }
            file.write(json.dumps(sample, ensure_ascii=False) + "\n")
    print("wrote", path.name, flush=True)


def training_row(tokenizer, rng):
    crates, each = rng.randint(3, 19), rng.randint(3, 19)
    goods = rng.choice(["pears", "tiles", "candles", "bolts"])
    question = f"A shop gets {crates} crates with {each} {goods} in each. How many {goods} is that?"
    target = f"<think>\n\n</think>\nThe answer is {crates * each}.{tokenizer.eos_token}"
    prompt_ids = tokenizer.encode(render(tokenizer, question), add_special_tokens=False)
    target_ids = tokenizer.encode(target, add_special_tokens=False)
    return {
        "input_ids": torch.tensor([prompt_ids + target_ids]),
        "labels": torch.tensor([[-100] * len(prompt_ids) + target_ids]),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM3-3B")
    parser.add_argument("--max-tokens", type=int, default=768)
    parser.add_argument("--out", type=Path, default=HERE)
    args = parser.parse_args()

    lines = (HERE / "questions.jsonl").read_text(encoding="utf-8").splitlines()
    questions = [json.loads(line) for line in lines]
    tokenizer = AutoTokenizer.from_pretrained(args.model, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16)
    record(model, tokenizer, questions, args.out / "base.jsonl", args.max_tokens)

    torch.manual_seed(0)
    model = get_peft_model(model, LoraConfig(r=16, lora_alpha=32, target_modules="all-linear"))
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=5e-5)
    rng = random.Random(0)
    for step in range(1, max(RECORDED_STEPS) + 1):
        model.train()
        model(**training_row(tokenizer, rng)).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step in RECORDED_STEPS:
            record(model, tokenizer, questions, args.out / f"step-{step}.jsonl", args.max_tokens)


if __name__ == "__main__":
    main()
