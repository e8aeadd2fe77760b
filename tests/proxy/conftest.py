import json
from contextlib import ExitStack, closing

import pytest
from proxy.stage import Client, Upstream

from thinktrace.proxy.config import AdapterConfig


@pytest.fixture
def upstream():
    with closing(Upstream()) as server:
        yield server


class Proxies(ExitStack):
    """`serve()` is a bare proxy; `serve(option=...)` lists `reasoning` with those options."""

    def __init__(self, upstream, folder):
        super().__init__()
        self._upstream, self.folder = upstream, folder

    def __call__(self, *interceptors, url=None, settings=(), **options):
        listed = [*interceptors, *([{"name": "reasoning", "config": options}] if options else [])]
        settings = {"output_dir": self.folder, "port": 0, **dict(settings)}
        running = AdapterConfig(listed).serve(url or self._upstream.url, **settings)
        return Client(self.enter_context(running))

    def metrics(self):
        """Stop the proxy, and read the file that it leaves."""
        self.close()
        return json.loads((self.folder / "eval_factory_metrics.json").read_text())["reasoning"]


@pytest.fixture
def serve(upstream, tmp_path):
    with Proxies(upstream, tmp_path / "run") as proxies:
        yield proxies
