"""The formats in which models call tools."""

from skainet.text.calls.format import Call, CallFormat, Schemas
from skainet.text.calls.gemma import Gemma
from skainet.text.calls.json_calls import Hermes, Llama, Mistral, MistralArgs
from skainet.text.calls.pythonic import Pythonic
from skainet.text.calls.xml import Xml

__all__ = ["FORMATS", "Call", "CallFormat", "Hermes", "Pythonic", "Schemas", "detect"]

# Each format by a sign of it in a template. The first that is there counts.
FORMATS: dict[str, CallFormat] = {
    "<|tool_call>call:": Gemma(),
    "<function=": Xml(),
    "<tool_call>": Hermes(),
    "[ARGS]": MistralArgs(),
    "[TOOL_CALLS]": Mistral(),
    '"parameters": ': Llama(),
    "List of tools: ": Pythonic(),
}


def detect(template: str) -> CallFormat | None:
    return next((found for sign, found in FORMATS.items() if sign in template), None)
