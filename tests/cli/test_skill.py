import ast
import inspect
import re
import shlex

import pytest
import yaml

import thinktrace
from thinktrace.cli.main import COMMANDS
from thinktrace.cli.skill import guide


def block(language):
    return re.search(rf"```{language}\n(.*?)```", guide(), re.DOTALL)[1]


def test_the_guides_calls_fit_the_api():
    nodes = ast.walk(ast.parse(block("python")))
    calls = [
        n
        for n in nodes
        if isinstance(n, ast.Call) and ast.unparse(n.func).startswith("thinktrace.")
    ]
    assert len(calls) > 10
    for call in calls:
        signature = inspect.signature(getattr(thinktrace, call.func.attr))
        bound = signature.bind(*call.args, **{each.arg: None for each in call.keywords})
        assert "kwargs" not in bound.arguments, ast.unparse(call)


def test_the_guide_has_every_command_with_flags_that_exist(cli):
    lines = [shlex.split(line)[1:] for line in block("sh").splitlines()]
    assert {line[0] for line in lines} == set(COMMANDS) - {"skill"}
    for name, *words in lines:
        flags = set(re.findall(r"(?<!\S)--?[\w-]+", cli(name, "--help").out))
        assert {word for word in words if word.startswith("-")} <= flags


@pytest.mark.parametrize("tool", ["claude", "cursor", "windsurf"])
def test_it_is_printed_or_written(cli, tmp_path, tool):
    assert cli("skill").out == guide()
    assert cli("skill", "--tool", tool, "--dir", tmp_path).code == 0
    (path,) = (tmp_path / f".{tool}").rglob("*.md*")
    _, header, body = path.read_text("utf-8").split("---\n", 2)
    assert "description" in yaml.safe_load(header)
    assert body.lstrip() == guide()
