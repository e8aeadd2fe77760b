import runpy
import sys

from fixtures import ROOT


def test_the_study_runs_every_arm_and_resumes(thinker, tmp_path, monkeypatch):
    options = ["--model", thinker, "--out", tmp_path, "--system", "", "--steps", 2, "--seeds", 1]
    options += ["--questions", 2, "--max-tokens", 20]
    monkeypatch.setattr(sys, "argv", ["study.py", *map(str, options)])

    def run():
        runpy.run_path(str(ROOT / "examples/study/study.py"), run_name="__main__")
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/adapter/*")}

    adapters = run()
    table = (tmp_path / "results.md").read_text()
    assert table.count("|\n") == 2 + 7
    assert (tmp_path / "curves.html").read_text().count('class="curve"') == 5
    (tmp_path / "masked.jsonl").unlink()
    assert run() == adapters
    assert (tmp_path / "results.md").read_text() == table
