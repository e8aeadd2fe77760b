"""Rendering is the main cost of a row, so ordinary text is filled into an earlier rendering."""

import re
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from thinktrace.templates.rendering import mark

Pattern = TypeVar("Pattern")

_MAX_PATTERNS = 512
_AWKWARD = " \"q\" 'r' <b> & {c} \\n\r\n\n\n\t é  Zz "
_CODE = re.compile(r"\{[{%].*?[%}]\}", re.DOTALL)
_LITERAL = re.compile(
    r"""(?P<method>(?:with|split|replace|find|index|count|partition)\(\s*)?"""
    r"""(?P<quote>['"])(?P<text>(?:\\.|(?!(?P=quote))[^\\])*)(?P=quote)(?P<test>\s+(?:not\s+)?in\b)?""",
    re.DOTALL,
)


def placeholder(index: int) -> str:
    """A template that passes this through unchanged is taken to pass ordinary text through."""
    return mark("t", index) + _AWKWARD + mark("u", index)


class Ordinary:
    """Tells text that holds nothing which the template might look for, such as `/no_think`."""

    def __init__(self, source: str) -> None:
        sought = set()
        for code in _CODE.findall(source):
            for literal in _LITERAL.finditer(code):
                pieces = [piece.strip() for piece in re.split(r"\\.", literal["text"])]
                text = max(pieces, key=len)
                # Any other may reach a test through a variable, unless it is a key or a comma.
                tested = literal["method"] or literal["test"]
                if text and (tested or (len(text) > 3 and not text.isidentifier())):
                    sought.add(text)
        # Most begin alike, so few first characters have to be looked for.
        self._by_first: dict[str, list[str]] = {}
        for text in sought:
            self._by_first.setdefault(text[0], []).append(text)

    def __call__(self, text: str) -> bool:
        for first, literals in self._by_first.items():
            if first in text and any(literal in text for literal in literals):
                return False
        return True


class Patterns(Generic[Pattern]):
    """A bounded cache. None stands for a shape whose text the template changes."""

    def __init__(self) -> None:
        self._known: dict[Hashable, Pattern | None] = {}

    def get(self, key: Hashable, make: Callable[[], Pattern | None]) -> Pattern | None:
        if key not in self._known and len(self._known) < _MAX_PATTERNS:
            self._known[key] = make()
        return self._known.get(key)
