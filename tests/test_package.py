"""The package as it is installed and imported."""

import ast
import subprocess
import sys
import venv

import pytest
from fixtures import ROOT

import thinktrace

CORE_ONLY = """
import thinktrace as t
assert t.strip_think("<think>a</think>b") == "b"
assert t.Splitter(t.Format()).feed("<think>a") == ("a", "")
parsed = t.parse(["<think>a</think>b"], model_info=t.ModelInfo(False))
assert t.compute_stats(parsed).vr == 1
assert t.compare(parsed, parsed).verdict == "can't tell"
assert t.to_conversations([{"instruction": "a", "response": "b"}])
"""


def run(*command, cwd, check=True):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def test_importing_loads_nothing_else(tmp_path):
    script = "import sys; old = set(sys.modules); import thinktrace; print(*set(sys.modules) - old)"
    assert run(sys.executable, "-c", script, cwd=tmp_path).stdout.split() == ["thinktrace"]


def test_type_checkers_see_the_names_that_exist():
    tree = ast.parse((ROOT / "src" / "thinktrace" / "__init__.py").read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    seen = {name.name: node.module for node in imports for name in node.names if name.asname}
    assert set(seen) == set(dir(thinktrace)) - {"__version__"}
    assert {name: getattr(thinktrace, name).__module__ for name in seen} == seen


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_install_outside_the_checkout(tmp_path, origin):
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT, cwd=tmp_path)
        (source,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        source = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("not a git checkout")
    venv.create(tmp_path / "env")
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/thinktrace"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]

    run(*install, "--no-deps", source, cwd=tmp_path)
    run(python, "-c", CORE_ONLY, cwd=tmp_path)
    assert list((tmp_path / "env").glob("lib/*/site-packages/thinktrace/py.typed"))
    bare = run(command, "stats", cwd=tmp_path, check=False)
    assert (bare.returncode, bare.stderr.count("\n"), "pip install" in bare.stderr) == (2, 1, True)

    run(*install, source, cwd=tmp_path)
    runs = [ROOT / "examples/collapse" / name for name in ("base.jsonl", "step-8.jsonl")]
    compared = run(command, "compare", *runs, "--html", "out.html", cwd=tmp_path, check=False)
    assert (compared.returncode, "COLLAPSE" in compared.stdout) == (1, True)
    assert "<svg" in (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "serve" in run(command, "--help", cwd=tmp_path).stdout
    extra = run(command, "detect", "some/model", cwd=tmp_path, check=False)
    assert (extra.returncode, 'pip install ".[hf]"' in extra.stderr) == (2, True)
