"""End a training turn in the token that stops generation."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from thinktrace.templates.rendering import Renderer, mark
from thinktrace.templates.sentinels import TAG, shared_start
from thinktrace.templates.template import Message


class Stops:
    def __init__(self, renderer: Renderer) -> None:
        self._renderer = renderer
        self._eos = renderer.template.token("eos_token")

    def end(
        self, response: str, messages: Sequence[Message], options: dict[str, Any]
    ) -> str | None:
        """A rendered response, cut or extended to end in the stop; None if there is no stop."""
        ending, following = self._endings
        eos = self._eos
        if re.search(TAG, ending) or (eos and eos in ending):
            # The stop is what a last and an earlier turn both end in; the rest ends the document.
            shared = ending[: shared_start(ending, following)]
            if eos and eos in shared:
                shared = shared[: shared.index(eos) + len(eos)]
            if response.endswith(ending) and (re.search(TAG, shared) or (eos and eos in shared)):
                response = response.removesuffix(ending) + shared
            stops = self._renderer.info.format.stop
            unended = stops and not response.rstrip().endswith(stops)
            return (response + ending if unended else response).rstrip()
        # With no end of turn, the model stops by writing the next role's header.
        if messages[-1].get("tool_calls"):
            result = {"role": "tool", "content": mark("n")}
            call = self._renderer.plain(messages, False, options)
            both = self._renderer.plain([*messages, result], False, options)
            following = both[shared_start(call, both) :]
        header = re.match(rf"\s*(?:{TAG})", following)
        stop = header[0] if header else eos
        return response.removesuffix(ending) + stop if stop else None

    @cached_property
    def _endings(self) -> tuple[str, str]:
        """What the template writes after a last answer, and after one that a user follows."""
        pair = [{"role": "user", "content": "?"}, {"role": "assistant", "content": mark("c")}]
        last, earlier = (
            self._renderer.plain(messages, False, {}).partition(mark("c"))[2]
            for messages in (pair, [*pair, {"role": "user", "content": mark("n")}])
        )
        return last, earlier.partition(mark("n"))[0]
