"""The markers around a model's reasoning."""

from dataclasses import dataclass

from skainet.text.grammar import Lark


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
