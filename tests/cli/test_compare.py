import json

import pytest
from fixtures import write_jsonl

VALID, EMPTY = "<think>Add them.</think>4", "<think></think>4"


@pytest.fixture
def compare(cli, tmp_path):
    def run(*runs, options=(), ids=True):
        paths = []
        for at, texts in enumerate(runs):
            items = texts.items() if isinstance(texts, dict) else enumerate(texts)
            rows = [{"id": key if ids else None, "response": text} for key, text in items]
            paths.append(write_jsonl(tmp_path / f"step-{at}.jsonl", rows))
        return cli("compare", *paths, *options)

    return run


@pytest.mark.parametrize(
    ("tuned", "verdict", "code", "strict_code"),
    [
        ([VALID] * 80, "FINE", 0, 0),
        ([VALID] * 76 + [EMPTY] * 4, "CAN'T TELL", 0, 1),
        ([EMPTY] * 80, "COLLAPSE", 1, 1),
    ],
)
def test_verdicts(compare, tuned, verdict, code, strict_code):
    outcome = compare([VALID] * 80, tuned)
    assert (outcome.code, outcome.out.splitlines()[-1].partition(":")[0]) == (code, verdict)
    assert compare([VALID] * 80, tuned, options=["--strict"]).code == strict_code


def test_checkpoints(compare):
    runs = [VALID] * 80, [VALID] * 80, [EMPTY] * 80, [VALID] * 80
    assert "COLLAPSE at step-2" in compare(*runs).out
    found = json.loads(compare(*runs, options=["--json"]).out)
    assert [each["verdict"] for each in found["tuned"]] == ["fine", "collapse", "fine"]
    assert (found["verdict"], found["tuned"][1]["differences"]["er"]) == ("collapse", 1)


def test_only_shared_tasks_are_paired(compare):
    base, tuned = dict.fromkeys(range(80), VALID), dict.fromkeys(range(79, 4, -1), VALID)
    outcome = compare(base, {**tuned, "new": EMPTY})
    assert "Paired 75 tasks; 6 are in one run only." in outcome.out
    assert "FINE" in outcome.out


def test_runs_on_different_tasks(compare):
    base, tuned = dict.fromkeys(range(30), VALID), dict.fromkeys(range(30, 60), EMPTY)
    refused = compare(base, tuned)
    assert (refused.code, "--unpaired" in refused.err) == (2, True)
    assert compare(base, tuned, options=["--unpaired"]).code == 1
    assert "Not paired" in compare([VALID] * 30, [EMPTY] * 20, ids=False).out


@pytest.mark.parametrize("lost", ["\nOkay, so I add them.\n\n4", "analysisWe add.assistantfinal4"])
def test_markers_lost_in_decoding_are_not_a_collapse(compare, lost):
    outcome = compare([VALID] * 30, [lost] * 30)
    assert (outcome.code, "CAN'T TELL" in outcome.out) == (0, True)
    assert "skip_special_tokens=False" in outcome.out
    assert compare([VALID] * 30, [lost] * 30, options=["--markers-kept"]).code == 1


def test_a_collapse_without_any_marker_comes_with_a_warning(compare):
    outcome = compare([VALID] * 30, ["4"] * 30)
    assert (outcome.code, "skip_special_tokens=False" in outcome.out) == (1, True)


def test_a_run_without_markers_takes_those_of_the_base(compare):
    found = json.loads(compare(["Add.\n[/THINK]4"] * 9, ["Add"] * 9, options=["--json"]).out)
    assert (found["tuned"][0]["open"], found["tuned"][0]["tr"]) == ("[THINK]", 1)


def test_a_tolerance_in_percent_is_refused(compare):
    assert compare([VALID], [VALID], options=["--tolerance", "5"]).code == 2
