"""What a renderer is made from, in a form that can be sent to another process."""

from dataclasses import dataclass
from typing import Any

from thinktrace.templates.detection import resolve
from thinktrace.templates.rendering import Renderer
from thinktrace.templates.template import Template


@dataclass(frozen=True)
class Setup:
    tokenizer: Any
    chat_template: str | None
    tag: str | None

    def renderer(self) -> Renderer:
        template = Template(self.tokenizer, self.chat_template)
        return Renderer(template, resolve(template, None, self.tag))
