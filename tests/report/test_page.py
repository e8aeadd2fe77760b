from fixtures import write_jsonl

HOSTILE = "</pre><img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"


def test_the_page_in_a_browser(cli, page, tmp_path):
    runs = {
        "base": ["<think>Add them up.</think>4"] * 20,
        "<b>half": ["<think>Add.</think>4", "<think></think>4", "<think>Add", HOSTILE + "\ud83d"]
        * 5,
        "last": ["<think></think>4"] * 20,
    }
    paths = [
        write_jsonl(tmp_path / f"{name}.jsonl", [{"response": text} for text in texts])
        for name, texts in runs.items()
    ]
    assert cli("compare", *paths, "--html", tmp_path / "out" / "report.html").code == 1
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "out" / "report.html").as_uri())

    assert len(requests) == 1
    assert "COLLAPSE at <b>half" in page.inner_text(".verdict")
    assert page.locator("#rates tr").nth(2).inner_text().count("25.0%") == 4
    heights = [dot.bounding_box()["y"] for dot in page.locator("#curve circle[fill*=vr]").all()]
    assert heights[0] < heights[1] < heights[2]
    assert "Median 3 words" in page.inner_text("#lengths")
    page.get_by_text("<b>half: No block").click()
    assert HOSTILE in page.inner_text("details[open]")
    assert page.title() != "ran"
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


def test_the_page_of_one_run(cli, page, tmp_path):
    run = write_jsonl(tmp_path / "run.jsonl", [{"response": "4"}])
    assert cli("stats", run, "--html", tmp_path / "run.html").code == 0
    page.goto((tmp_path / "run.html").as_uri())
    assert "skip_special_tokens" in page.inner_text(".warning")
    assert "100.0%" in page.inner_text("#rates")
