"""Jinja's immutable sandbox, with limits on time and size, which it lacks.

A template comes from a model's file. It can run long only through a loop or a call, and grow large
only through an operator, a literal or a call, so each of those is checked against a `Budget`.
"""

import functools
import io
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

from jinja2 import nodes
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

_MAX_INTEGER_BITS = 4096
_MAX_WIDTH = 10_000
# These make text as long as a number says, or copy an argument once for each item of their subject.
_ALIGNERS = frozenset(["center", "ljust", "rjust", "zfill", "expandtabs"])
_PADDERS = _ALIGNERS | {"indent", "batch", "slice", "round", "tojson"}
_REPEATERS = frozenset(["replace", "join", "indent", "wordwrap", "translate"])
_FORMATTERS = frozenset(("format", "format_map"))
_HUGE_FIELD = re.compile(r"[%:][^\s%{}]{0,8}?(?:\d{6}|\*)|:[^\s{}]{0,3}\{")


class OverBudgetError(SecurityError):
    """A rendering took more time or room than it may."""


class Budget:
    """What one rendering may use: seconds of this thread's CPU time, and the size of any value."""

    def __init__(self, seconds: float, size: int) -> None:
        self._size = size
        self._earliest_end = time.monotonic() + seconds  # a much cheaper clock to read
        self._end = time.thread_time() + seconds

    def check_time(self) -> None:
        if time.monotonic() > self._earliest_end and time.thread_time() > self._end:
            raise OverBudgetError("it takes too long, and may loop for ever")

    def check_size(self, size: int) -> None:
        if size > self._size:
            raise OverBudgetError(f"it writes more than the limit of {self._size:,} characters")

    def weigh(self, value: object) -> int:
        """About how long `value` is when printed, which must be within the limit."""
        size = len(value) if isinstance(value, str | bytes) else 1
        if isinstance(value, dict | list | tuple):
            self.check_time()
            for item in value.items() if isinstance(value, dict) else value:
                size += 4 + self.weigh(item)
                self.check_size(size)
        self.check_size(size)
        return size


_budget: ContextVar[Budget] = ContextVar("budget")


@contextmanager
def limited(budget: Budget) -> Iterator[None]:
    """Templates can be rendered only inside this."""
    token = _budget.set(budget)
    try:
        yield
    finally:
        _budget.reset(token)


def _each(items: Iterable[Any]) -> Iterator[Any]:
    check_time = _budget.get().check_time
    for item in items:
        check_time()
        yield item


def _sized(value: Any) -> Any:
    _budget.get().weigh(value)
    return value


def _check_call(name: str, subject: Any, arguments: list[Any]) -> None:
    """Refuses a call that is too late, or that would run out of memory before it returned."""
    budget = _budget.get()
    budget.check_time()
    if name in _PADDERS and any(isinstance(a, int) and abs(a) > _MAX_WIDTH for a in arguments):
        raise SecurityError(f"it gives `{name}` a width above {_MAX_WIDTH:,}")
    if name in _FORMATTERS and isinstance(subject, str) and _HUGE_FIELD.search(subject):
        raise SecurityError("it formats a field of unbounded width")
    if name in _REPEATERS and arguments and hasattr(subject, "__len__"):
        copies = len(subject)
        if name == "replace" and isinstance(subject, str):
            copies = subject.count(str(arguments[0]))
        elif name == "join" and isinstance(subject, str) and isinstance(arguments[0], list):
            copies, arguments = len(arguments[0]), [subject]
        budget.check_size(copies * max(map(budget.weigh, arguments)))


def _guarded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    first = int(hasattr(function, "jinja_pass_arg"))  # some take a context before the subject

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        _check_call(name, args[first], [*args[first + 1 :], *kwargs.values()])
        result = function(*args, **kwargs)
        return _sized(result) if isinstance(result, str) else result

    return guarded


class _Instrumenter(NodeTransformer):
    """Sends every loop's items, and every value built from others, through our checks."""

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _filtered(node.iter, "_each")
        is_tuple = isinstance(node, nodes.Tuple) and node.ctx == "load"
        if is_tuple or isinstance(node, nodes.Concat | nodes.List | nodes.Dict):
            return _filtered(node, "_sized")
        return node


def _filtered(node: nodes.Node, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)


def _concat(pieces: Iterable[str]) -> str:
    text, size, check_size = io.StringIO(), 0, _budget.get().check_size
    for piece in pieces:
        size += text.write(piece)
        check_size(size)
    return text.getvalue()


class Sandbox(ImmutableSandboxedEnvironment):
    """Compiles templates that keep to the `limited` budget."""

    intercepted_binops = frozenset(("+", "*", "**", "%"))
    concat = staticmethod(_concat)

    def __init__(self, filters: Mapping[str, Callable[..., Any]], **options: Any) -> None:
        super().__init__(optimized=False, **options)
        del self.globals["lipsum"]
        self.filters.update(filters)
        self.filters.update({name: _guarded(name, f) for name, f in self.filters.items()})
        self.filters.update(_each=_each, _sized=_sized)
        self._safe_attributes: set[tuple[type, str]] = set()

    def instrumented(self, tree: nodes.Template) -> nodes.Template:
        _Instrumenter().visit(tree)
        tree.set_environment(self)
        return tree

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Jinja's verdict, which goes by the type. Asking each time took a third of a rendering."""
        if (type(obj), attr) not in self._safe_attributes:
            if not super().is_safe_attribute(obj, attr, value):
                return False
            self._safe_attributes.add((type(obj), attr))
        return True

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise SecurityError(f"it reaches for the forbidden attribute {attribute!r}")

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        method = getattr(function, "__wrapped__", function)  # the sandbox wraps str.format
        name, subject = getattr(method, "__name__", ""), getattr(method, "__self__", None)
        _check_call(name, subject, list(args))
        result = super().call(context, function, *args, **kwargs)
        return _sized(result) if isinstance(result, str) else result

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        budget = _budget.get()
        budget.check_time()
        if isinstance(left, int) and isinstance(right, int):
            bits = left.bit_length()
            if (bits * right if operator == "**" else bits) > _MAX_INTEGER_BITS:
                raise SecurityError("it computes a number that is too large")
        elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            budget.check_size(count * budget.weigh(repeated))
        elif operator == "%":
            _check_call("format", left, [right])
        return _sized(super().call_binop(context, operator, left, right))
