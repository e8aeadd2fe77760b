"""What is known about a model's reasoning format."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from thinktrace.core import known
from thinktrace.core.errors import InputError
from thinktrace.core.format import Format
from thinktrace.core.splitter import WholeSplitter

Switches = tuple[tuple[str, bool | str], ...]


class TagStyle(StrEnum):
    """`<think>...</think>` or `[THINK]...[/THINK]`."""

    HTML = "html"
    BRACKET = "bracket"


class Evidence(StrEnum):
    """Where a format came from."""

    RENDERING = "rendering"
    TEMPLATE_TEXT = "template text"
    VOCABULARY = "vocabulary"
    CALLER = "caller"
    NONE = "none"


@dataclass(frozen=True)
class Spacing:
    """The whitespace that a model puts around its markers."""

    before_open: str = ""
    after_open: str = "\n"
    before_close: str = "\n"
    after_close: str = "\n"
    before_answer: str = ""  # after `answer_open`
    empty: str = "\n\n"  # all that an empty block holds


@dataclass(frozen=True)
class Layout:
    """How a chat template lays out a turn, with thinking switched on."""

    markers: Format | None = None
    evidence: Evidence = Evidence.CALLER
    spacing: Spacing = Spacing()
    header: str = ""  # what ends a generation prompt, less any block
    fields: tuple[str, ...] = ()  # message keys that render as reasoning, best first
    switch: str | None = None
    on: Switches = ()
    off: Switches | None = None
    off_value: bool | str | None = None
    prefixed_when_on: bool = False
    parts_only: bool = False  # content must be a list of parts

    def switched_off(self, options: Mapping[str, object]) -> bool:
        """Whether these keywords for the template turn thinking off in so many words."""
        return self.switch is not None and options.get(self.switch, ...) == self.off_value


@dataclass(frozen=True)
class ModelInfo:
    """How a model marks its reasoning, and what its chat template does with it.

    `prefixed`: the default generation prompt ends in an open block. `strips_think_tags` and
    `strips_history_think_tags`: the template drops the reasoning of the last turn, and of earlier
    turns. `detected` is false where nothing was found and `<think>` is only assumed.
    """

    prefixed: bool
    tag_content: str = "think"
    tag_style: TagStyle = TagStyle.HTML
    strips_think_tags: bool = False
    strips_history_think_tags: bool = False
    detected: bool = field(default=True, kw_only=True)
    _layout: Layout = field(default=Layout(), kw_only=True, repr=False)

    @cached_property
    def format(self) -> Format:
        """The markers, ready for a `Splitter`."""
        found = self._layout.markers
        if found and name_and_style(found.open) == (self.tag_content, self.tag_style):
            return found
        left, right = "[]" if self.tag_style == TagStyle.BRACKET else "<>"
        name = self.tag_content
        return Format(
            left + name + right, f"{left}/{name}{right}", stop=found.stop if found else ()
        )

    @property
    def open_tag(self) -> str:
        """The opening marker, such as `<think>`."""
        return self.format.open

    @property
    def close_tag(self) -> str:
        """The closing marker, such as `</think>`."""
        return self.format.close

    @property
    def tag_regex(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """Patterns for the two markers in any letter case. Group 1 is the tag's name, if any."""
        name = re.escape(self.tag_content)
        opener, closer = (
            re.compile(re.escape(tag).replace(name, f"({name})", 1), re.IGNORECASE)
            for tag in (self.open_tag, self.close_tag)
        )
        return opener, closer

    def with_tag(self, tag: str) -> "ModelInfo":
        """A copy with another tag: `"<reasoning>"`, `"[THINK]"`, or a bare name in this style."""
        if not tag.strip("<>[] "):
            raise InputError(f"{tag!r} is not a tag. Give one such as '<think>' or '[THINK]'.")
        layout = replace(self._layout, evidence=Evidence.CALLER)
        listed = next((fmt for fmt in known.FORMATS if fmt.open == tag), None)
        if tag == self.open_tag:
            name, style = self.tag_content, self.tag_style
        elif listed:
            name, style = name_and_style(tag)
            layout = replace(layout, markers=replace(listed, stop=listed.stop + self.format.stop))
        elif tag[0] + tag[-1] in ("<>", "[]"):
            name, style = tag[1:-1], TagStyle.BRACKET if tag[0] == "[" else TagStyle.HTML
        else:
            name, style = tag, self.tag_style
        return replace(self, tag_content=name, tag_style=style, detected=True, _layout=layout)

    @cached_property
    def _splitter(self) -> WholeSplitter:
        return WholeSplitter(self.format)

    @cached_property
    def _anywhere_splitter(self) -> WholeSplitter:
        return WholeSplitter(self.format, anywhere=True)


def layout_of(info: ModelInfo) -> Layout:
    """The template facts behind a `ModelInfo`. They are not part of the public API."""
    return info._layout


def splitter_of(info: ModelInfo, anywhere: bool = False) -> WholeSplitter:
    return info._anywhere_splitter if anywhere else info._splitter


def info_for(fmt: Format, prefixed: bool = False) -> ModelInfo:
    """A `ModelInfo` for markers that came without a template."""
    return ModelInfo(prefixed, *name_and_style(fmt.open), _layout=Layout(fmt))


def name_and_style(opener: str) -> tuple[str, TagStyle]:
    """The name in a tag. An irregular marker is named by its most telling word."""
    style = TagStyle.BRACKET if opener.startswith("[") else TagStyle.HTML
    if re.fullmatch(r"<[^<>]+>|\[[^\[\]]+\]", opener):
        return opener[1:-1], style
    words = [word for word in re.findall(r"\w+", opener) if word != "message"]
    return (words[-1] if words else opener), style
