"""Load what a MODEL argument names: a hub name, a folder, a `.jinja` or a `.gguf` file."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from thinktrace.core.errors import InputError, require

TOKENIZER_MODULE = "transformers.models.auto.tokenization_auto"
_GGUF_CONTROL, _GGUF_USER_DEFINED = 3, 4


@dataclass(frozen=True)
class BareTemplate:
    """Stands in for a tokenizer where only a template is at hand. It can't encode."""

    chat_template: str
    bos_token: str = ""
    eos_token: str = ""
    added_tokens: dict[str, int] = field(default_factory=dict)

    def get_added_vocab(self) -> dict[str, int]:
        return self.added_tokens

    def apply_chat_template(self, conversation: Any, tokenize: bool, **options: Any) -> str:
        rendering = require("transformers.utils.chat_template_utils", "hf")
        defaults = {
            name: getattr(self, name) for name in ("chat_template", "bos_token", "eos_token")
        }
        return str(rendering.render_jinja_template([conversation], **(defaults | options))[0][0])


def load_tokenizer(model: str) -> Any:
    """A tokenizer, or a `BareTemplate`. Code that comes with a model is never run."""
    path = Path(model).expanduser()
    if path.is_dir():
        return _from_folder(path)
    if path.is_file():
        return _from_gguf(path) if path.suffix.lower() == ".gguf" else _from_file(path)
    if path.suffix.lower() in (".jinja", ".gguf") or model.startswith((".", "/", "~")):
        raise InputError(f"{model}: no such file or folder.")
    return _pretrained(model)


def load_encoder(model: str) -> Any:
    """Like `load_tokenizer`, for jobs that need tokens."""
    tokenizer = load_tokenizer(model)
    if isinstance(tokenizer, BareTemplate):
        raise InputError(
            f"{model} gives a chat template but no tokenizer. Name the model's folder or hub name."
        )
    return tokenizer


def read_template(path: Path) -> str:
    data = path.read_bytes()
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text, so it is no chat template.") from None
    return text.replace("\r\n", "\n")


def _pretrained(name: str) -> Any:
    transformers = require("transformers", "hf")
    try:
        return transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    except Exception as error:  # the hub client and each tokenizer class have errors of their own
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise InputError(
            f"Can't load a tokenizer for {name}: {cause} "
            "Give a hub name, a model folder, a .jinja file or a .gguf file."
        ) from error


def _from_folder(folder: Path) -> Any:
    if not any(folder.glob("tokenizer*")):
        if (folder / "chat_template.jinja").is_file():
            return _from_file(folder / "chat_template.jinja")
        adapter = folder / "adapter_config.json"
        if adapter.is_file() and (base := _json(adapter).get("base_model_name_or_path")):
            return _pretrained(str(base))
    return _pretrained(str(folder))


def _from_file(path: Path) -> BareTemplate:
    source = _json(path).get("chat_template") if path.suffix == ".json" else read_template(path)
    if not isinstance(source, str) or ("{{" not in source and "{%" not in source):
        raise InputError(f"{path} holds no chat template. Give a .jinja file or a model's folder.")
    return BareTemplate(source)


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_template(path)))
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is not a JSON object: {error}") from None


def _from_gguf(path: Path) -> BareTemplate:
    gguf = require("gguf", "hf")
    try:
        fields = gguf.GGUFReader(path).fields
        values = {
            k: f.contents() for k, f in fields.items() if not k.endswith((".merges", ".scores"))
        }
    except (ValueError, IndexError, KeyError, OverflowError) as error:
        raise InputError(f"{path} is not a whole GGUF file: {error}") from None
    tokens = values.get("tokenizer.ggml.tokens", [])
    kinds = zip(tokens, values.get("tokenizer.ggml.token_type", []), strict=False)
    bos, eos = (values.get(f"tokenizer.ggml.{name}_token_id", -1) for name in ("bos", "eos"))
    return BareTemplate(
        values.get("tokenizer.chat_template", ""),
        tokens[bos] if 0 <= bos < len(tokens) else "",
        tokens[eos] if 0 <= eos < len(tokens) else "",
        {
            t: at
            for at, (t, kind) in enumerate(kinds)
            if kind in (_GGUF_CONTROL, _GGUF_USER_DEFINED)
        },
    )
