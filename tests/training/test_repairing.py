import json
import shutil

import pytest
from fixtures import write_jsonl
from peft import AutoPeftModelForCausalLM
from thinker import PROMPTS, load, trainer_for

import thinktrace


@pytest.fixture(scope="module")
def collapsed(thinker, tmp_path_factory):
    folder = tmp_path_factory.mktemp("collapsed")
    trainer = trainer_for(thinker, folder, [])
    trainer.train()
    trainer.model.save_pretrained(folder / "adapter")
    return folder / "adapter"


def test_a_collapsed_adapter_thinks_again(cli, thinker, collapsed, tmp_path):
    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": text} for text in PROMPTS])
    output = tmp_path / "repaired"
    outcome = cli(
        "repair", collapsed, "--prompts", prompts, "-o", output, "--max-tokens", "30", "--json"
    )
    found = json.loads(outcome.out)
    floor = found["base"]["p_think"] - 0.05
    assert outcome.code == 0
    assert 0 < found["scale"] < 1
    assert found["tuned"]["p_think"] < 0.2
    assert found["confirmation"]["repaired_vr"] >= 0.75

    model, tokenizer = AutoPeftModelForCausalLM.from_pretrained(output), load(thinker)[1]
    thinks = thinktrace.probe(model, PROMPTS, tokenizer=tokenizer).p_think
    assert floor <= thinks == pytest.approx(found["repaired"]["p_think"], abs=1e-4)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            weight.data *= 1 + 1 / 64 / found["scale"]
    assert thinktrace.probe(model, PROMPTS, tokenizer=tokenizer).p_think < floor


def test_an_adapter_within_tolerance_is_left_whole(collapsed, tmp_path):
    first = thinktrace.repair(collapsed, PROMPTS, tmp_path / "once", confirm=0, tolerance=0.02)
    again = thinktrace.repair(tmp_path / "once", PROMPTS, tmp_path / "twice", confirm=0)
    assert (first.confirmation, again.scale) == (None, 1)


def test_refusals(collapsed, tmp_path):
    with pytest.raises(ValueError, match="already exists"):
        thinktrace.repair(collapsed, PROMPTS, collapsed)
    with pytest.raises(ValueError, match="not a PEFT adapter"):
        thinktrace.repair(tmp_path, PROMPTS, tmp_path / "out")
    config = shutil.copytree(collapsed, tmp_path / "dora") / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"use_dora": True}))
    with pytest.raises(ValueError, match="use_dora"):
        thinktrace.repair(tmp_path / "dora", PROMPTS, tmp_path / "out")
