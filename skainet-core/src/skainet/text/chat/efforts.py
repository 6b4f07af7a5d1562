"""The option `reasoning`, as the variables that chat templates read."""

from collections.abc import Collection
from typing import Literal, get_args

from skainet.errors import ArgumentError
from skainet.formats.files import quoted
from skainet.text.chat.messages import Json
from skainet.text.fitting.probe import Probe

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh"]

_EFFORTS = get_args(Effort)
_VARIABLES = ("reasoning_effort", "thinking_effort", "reasoning_strength")
_SCALE = ("minimal", "low", "medium", "high", "xhigh", "max")


def switch_variables(reasoning: object, read: Collection[str]) -> Json:
    """The variable that turns reasoning on or off, unless that is left to the template."""
    if not isinstance(reasoning, bool | None) and reasoning not in _EFFORTS:
        raise ArgumentError(
            f"reasoning must be True, False or one of {', '.join(_EFFORTS)}, "
            f"not {quoted(reasoning)}."
        )
    if reasoning is None:
        return {}
    has_older_name = "thinking" in read and "enable_thinking" not in read
    names = ["enable_thinking", "thinking"] if has_older_name else ["enable_thinking"]
    return dict.fromkeys(names, reasoning not in (False, "none"))


def effort_variables(
    reasoning: object, read: Collection[str], probe: Probe, known: Collection[str] = ()
) -> Json:
    """The nearest effort that the template accepts, under those names in `read` that take one.

    If any are `known`, it is one of those.
    """
    if reasoning not in _SCALE:
        return {}
    wanted = _SCALE.index(reasoning) + 0.1  # of two that are equally near, the higher
    nearest_first = sorted(known or _SCALE, key=lambda effort: abs(_SCALE.index(effort) - wanted))
    names = [name for name in _VARIABLES if name in read]
    return next(filter(probe.accepts, (dict.fromkeys(names, e) for e in nearest_first)), {})
