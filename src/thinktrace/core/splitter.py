"""Split an output into reasoning and answer: as it streams, or whole."""

import re

from thinktrace.core.format import Format, Status
from thinktrace.core.grammar import State, splitting
from thinktrace.core.machine import Machine


class Splitter:
    """Splits one output as it arrives. The result never depends on where chunks are cut.

    `starts_inside` says whether the prompt left a block open. With None, text is held back until
    a marker tells. `anywhere=True` lets a block open in the middle of a line or in a code fence.
    """

    __slots__ = ("_machine",)

    def __init__(
        self, fmt: Format, starts_inside: bool | None = False, *, anywhere: bool = False
    ) -> None:
        self._machine = Machine(splitting(fmt, anywhere), starts_inside)

    def feed(self, chunk: str) -> tuple[str, str]:
        """Take the next chunk, and return the new reasoning and the new answer."""
        if not isinstance(chunk, str):
            raise TypeError(f"A chunk must be a string, not {type(chunk).__name__}.")
        return self._machine.feed(chunk)

    def finish(self) -> tuple[str, str]:
        """End the stream, and return the reasoning and the answer that were held back."""
        return self._machine.feed("", final=True)

    @property
    def status(self) -> Status:
        """The status of the output so far; final after `finish`."""
        return self._machine.status


class WholeSplitter:
    """Splits whole texts of one format, with a short cut for the ordinary shapes."""

    __slots__ = ("_block", "_close", "_grammar", "_leading", "_open", "_shortcut")

    def __init__(self, fmt: Format, anywhere: bool = False) -> None:
        self._grammar = splitting(fmt, anywhere)
        self._open, self._close = fmt.open, fmt.close
        self._block = self._grammar.watches[State.BLOCK]
        markers = [marker.text.lower() for marker in self._grammar.watches[State.START].markers]
        markers += [stop.lower() for stop in fmt.stop]
        gate = self._block.gate
        self._leading = re.compile(r"\s*" + re.escape(gate))
        # One character must begin every marker, and neither tag may be the start of another.
        self._shortcut = (
            bool(gate.strip())
            and all(marker[0] == gate for marker in markers)
            and all(
                sum(marker.startswith(tag.lower()) for marker in markers) == 1
                for tag in (fmt.open, fmt.close)
            )
        )

    def split(self, text: str, starts_inside: bool | None) -> tuple[str, str, Status, bool]:
        """Return the reasoning and the answer, both trimmed, the status, and whether it stopped.

        The last is only told for an unclosed block that ends in a stop marker.
        """
        if self._shortcut:
            gate = self._block.gate
            if text.startswith(self._open):
                start = len(self._open)
            elif starts_inside and not self._leading.match(text):
                start = 0
            elif gate in text:
                return self.split_slowly(text, starts_inside)
            else:
                return "", text.strip(), Status.MISSING, False
            end = text.find(gate, start)
            if end >= 0 and not text.startswith(self._close, end):
                hit = self._block.whole.search(text, end)
                end = hit.start() if hit else -1
            if end < 0:
                return text[start:].strip(), "", Status.TRUNCATED, False
            after = end + len(self._close)
            if (
                text.startswith(self._close, end)
                and text[end - 1] != "`"
                and text.find(gate, after) < 0
            ):
                reasoning = text[start:end].strip()
                status = Status.VALID if reasoning else Status.EMPTY
                return reasoning, text[after:].strip(), status, False
        return self.split_slowly(text, starts_inside)

    def split_slowly(self, text: str, starts_inside: bool | None) -> tuple[str, str, Status, bool]:
        machine = Machine(self._grammar, starts_inside)
        reasoning, answer = machine.feed(text, final=True)
        status = machine.status
        stopped = status is Status.TRUNCATED and machine.stopped
        return reasoning.strip(), answer.strip(), status, stopped
