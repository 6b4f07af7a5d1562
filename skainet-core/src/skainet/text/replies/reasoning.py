"""The markers around a model's reasoning."""

from dataclasses import dataclass, replace
from typing import ClassVar

from skainet.text.chat.messages import Json
from skainet.text.constraints.grammar import Lark

_AROUND_ANSWER = ("<response>", "</response>")


@dataclass(frozen=True)
class Reasoning:
    """A reply may start with `opener`, `label`, its reasoning, and `closer`."""

    opener: str
    closer: str
    label: str = ""
    is_open: bool = False
    """The prompt has written the opener, so the reply starts inside the reasoning."""
    is_closed: bool = False
    """The prompt has written the closer. A model may write the markers even so."""
    answer_markers: tuple[str, ...] = ()
    """What the prompt has told the model to write around its answer, as Granite 3.3's does."""

    efforts: ClassVar[tuple[str, ...]] = ()
    """The only efforts that the model knows, where its template would accept any."""

    @property
    def markers(self) -> tuple[str, ...]:
        return self.opener, self.closer

    def after(self, prompt: str) -> "Reasoning":
        """The format as the reply to this prompt finds it."""
        ends_with = prompt.rstrip().endswith
        is_open, is_closed = ends_with(self.opener + self.label), ends_with(self.closer)
        around = _AROUND_ANSWER if f"between {''.join(_AROUND_ANSWER)}" in prompt else ()
        return replace(self, is_open=is_open, is_closed=is_closed, answer_markers=around)

    def skipping(self) -> str:
        """What a prompt must add for a reply without reasoning, if its template has not."""
        return f"\n{self.closer}\n\n" if self.is_open else ""

    def history(self, messages: list[Json]) -> list[Json]:
        """The messages, with their past reasoning where the format's templates look for it."""
        return messages

    def answer_grammar(self, lark: Lark, answer: str | None) -> str | None:
        """The answer with whatever must introduce it. None stands for any text."""
        return answer

    def grammar(self, lark: Lark) -> str:
        """Whatever may come before the answer."""
        if self.is_closed:
            return ""
        rest = f"{lark.until(self.closer)} /\\n{{1,2}}/?"
        label = lark.text(self.label) if self.label else ""
        return rest if self.is_open else f"({lark.marker(self.opener)} {label} {rest})?"


FORMATS = (
    Reasoning("<|channel>", "<channel|>", label="thought"),
    Reasoning("[THINK]", "[/THINK]"),
    Reasoning("<think>", "</think>"),
)
