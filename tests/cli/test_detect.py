import json

import gguf
import pytest
from fixtures import BIG_MODEL, SMALL_MODEL, TEMPLATES, with_template


def test_a_hub_name(cli):
    assert "enable_thinking=False turns it off" in cli("detect", BIG_MODEL).out
    assert "no reasoning format found" in cli("detect", SMALL_MODEL).out


def test_a_folder_a_jinja_file_and_a_gguf_file(cli, tmp_path):
    source = (TEMPLATES / "mistral_medium_3_5.jinja").read_text("utf-8")
    with_template(source).save_pretrained(tmp_path / "model")
    (tmp_path / "saved.jinja").write_bytes(source.replace("\n", "\r\n").encode("utf-8-sig"))
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.add_chat_template(source)
    writer.add_token_list(["<s>", "</s>"])
    writer.add_eos_token_id(1)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    for name in ("model", "saved.jinja", "model.gguf"):
        found = json.loads(cli("detect", tmp_path / name, "--json").out)
        assert (found["open"], found["on_kwargs"]) == ("[THINK]", {"reasoning_effort": "high"})
    assert found["stop"] == ["</s>"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.jinja", "{% if %}", "chat template failed"),
        ("a.jinja", "Hello", "holds no chat template"),
        ("a.gguf", "Not a model at all.", "not a whole GGUF file"),
    ],
)
def test_bad_models(cli, tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    outcome = cli("detect", tmp_path / name)
    assert outcome.code == 2
    assert name in outcome.err
    assert cause in outcome.err


def test_code_that_comes_with_a_model_is_not_run(cli, tmp_path):
    config = {"auto_map": {"AutoTokenizer": ["own.Own", None]}, "tokenizer_class": "Own"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert cli("detect", tmp_path, stdin=b"y\n").code == 2
    assert not (tmp_path / "ran").exists()
