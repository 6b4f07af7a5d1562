"""The formats in which models call tools."""

from skainet.text.calls.format import Call, CallFormat, Schemas
from skainet.text.calls.gemma import Gemma
from skainet.text.calls.harmony import Harmony
from skainet.text.calls.json_calls import Hermes, JsonList, Llama, Mistral, MistralArgs
from skainet.text.calls.patterns import PATTERNS
from skainet.text.calls.pythonic import Pythonic
from skainet.text.calls.sample import Sample
from skainet.text.calls.xml import Xml

__all__ = ["FORMATS", "Call", "CallFormat", "Hermes", "JsonList", "Pythonic", "Schemas", "detect"]

# Each format by a sign of it in a template or in its calls.
FORMATS: dict[str, CallFormat] = {
    "<|channel|>commentary": Harmony(),
    "<|tool_call>call:": Gemma(),
    "<function=": Xml(),
    "<tool_call>": Hermes(),
    "[ARGS]": MistralArgs(),
    "[TOOL_CALLS]": Mistral(),
    '"parameters": ': Llama(),
    "List of tools: ": Pythonic(),
    "<|tool_call|> followed by a JSON list": JsonList("<|tool_call|>"),
}


def detect(template: str, sample: Sample | None) -> CallFormat | None:
    """The first format that reads the sample call as the template has written it.

    A template that lists tools but shows no calls can only be told by its sign.
    """
    if sample is None:
        return None
    if not sample.shows_call:
        return next((form for sign, form in FORMATS.items() if sign in template), None)
    formats = (FORMATS | PATTERNS).items()
    signed = (form for sign, form in formats if sign in template or sign in sample.turn)
    return next(filter(sample.is_read_by, signed), None)
