"""The splitting rules as data: for each state, the markers to watch and where each leads."""

import re
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import lru_cache

from thinktrace.core.format import Format, split_answer_header


class State(IntEnum):
    START = auto()  # outside, and only whitespace so far
    BETWEEN = auto()  # only whitespace since a block closed
    ANSWER = auto()
    PREFILLED = auto()  # the prompt opened the block, and only whitespace so far
    BLOCK = auto()
    DOUBLED = auto()  # in a block that `<<think>>` opened
    UNKNOWN_START = auto()
    UNKNOWN = auto()  # rule 4: it is not known yet whether the output started inside


INSIDE = frozenset({State.PREFILLED, State.BLOCK, State.DOUBLED})
UNDECIDED = frozenset({State.UNKNOWN_START, State.UNKNOWN})


@dataclass(frozen=True, slots=True)
class Marker:
    """`target` is the next state; a stop marker has none."""

    text: str
    target: State | None
    line_start: bool = False


class Watch:
    """The markers of one state. With `otherwise`, they count only before any other text."""

    __slots__ = ("gate", "indent", "markers", "otherwise", "partial", "whole")

    def __init__(self, markers: list[Marker], flags: int, otherwise: State | None = None) -> None:
        # Longest first, so that a marker that might still grow is waited for.
        self.markers = sorted(markers, key=lambda marker: -len(marker.text))
        self.otherwise = otherwise
        self.indent = max((len(m.text) - len(m.text.lstrip()) for m in markers), default=0)
        self.whole = re.compile(self._pattern("{}"), flags)
        self.partial = re.compile(self._pattern(r"(?:{}|\Z)"), flags)
        firsts = {marker.text[0] for marker in markers}
        if flags & re.IGNORECASE:
            firsts |= {first.swapcase() for first in firsts}
        # Text without the gate holds no marker, nor the start of one. "" is in every text.
        self.gate = firsts.pop() if len(firsts) == 1 and otherwise is None else ""

    def _pattern(self, later_character: str) -> str:
        branches = [
            re.escape(marker.text[0])
            + (r"(?<=\n(?s:.))" if marker.line_start else "")
            + "".join(later_character.format(re.escape(char)) for char in marker.text[1:])
            + "()"
            for marker in self.markers
        ]
        return "|".join(branches) or "(?!)"


@dataclass(frozen=True, slots=True)
class Grammar:
    """`fenced` replaces the answer's watch inside a code fence; None ignores fences."""

    watches: dict[State, Watch]
    outside: State
    fenced: Watch | None
    literal: bool


@lru_cache(maxsize=256)
def splitting(fmt: Format, anywhere: bool) -> Grammar:
    """The rules of `Splitter` and `parse`."""
    flags = re.IGNORECASE | re.ASCII
    opener, closer = Marker(fmt.open, State.BLOCK), Marker(fmt.close, State.BETWEEN)
    stops = [Marker(stop, None) for stop in fmt.stop]
    leading = [opener]
    if fmt.answer_open:
        supplied, written = split_answer_header(fmt)
        leading += [Marker(fmt.answer_open, State.ANSWER), Marker(written, State.ANSWER)]
        leading.append(Marker(supplied + fmt.open, State.BLOCK))
    later_opener = Marker(fmt.open, State.BLOCK, line_start=not anywhere)
    # In an undecided state, the target is the state from which the output is read again.
    outside = [Marker(marker.text, State.START) for marker in leading]
    inside = Marker(fmt.close, State.PREFILLED)
    repeated = [] if fmt.open == fmt.close else [opener]
    watches = {
        State.START: Watch([*leading, closer], flags, State.ANSWER),
        State.BETWEEN: Watch(leading, flags, State.ANSWER),
        State.ANSWER: Watch([later_opener, *stops], flags),
        State.PREFILLED: Watch([closer, *repeated], flags, State.BLOCK),
        State.BLOCK: Watch([closer, *stops], flags),
        State.UNKNOWN_START: Watch([*outside, inside], flags, State.UNKNOWN),
        State.UNKNOWN: Watch([outside[0], inside], flags),
    }
    return Grammar(watches, State.START, None if anywhere else Watch(stops, flags), literal=False)


@lru_cache(maxsize=256)
def stripping(open_tag: str, close_tag: str) -> Grammar:
    """The rules of `ThinkStrip`: blocks open anywhere, and case and whitespace are kept."""
    openers, closer = [Marker(open_tag, State.BLOCK)], Marker(close_tag, State.ANSWER)
    if open_tag.startswith("<") and open_tag.endswith(">"):
        openers.append(Marker(f"<{open_tag}>", State.DOUBLED))
    undecided = Watch([Marker(open_tag, State.ANSWER), Marker(close_tag, State.PREFILLED)], 0)
    watches = {
        State.ANSWER: Watch(openers, 0),
        State.PREFILLED: Watch([closer, *openers], 0, State.BLOCK),
        State.BLOCK: Watch([closer], 0),
        # Only a doubled opener makes `>` part of the closer; otherwise it starts a quotation.
        State.DOUBLED: Watch([closer, Marker(close_tag + ">", State.ANSWER)], 0),
        State.UNKNOWN_START: undecided,
    }
    return Grammar(watches, State.ANSWER, None, literal=True)
