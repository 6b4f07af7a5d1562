"""Ends a template's loop once it has nothing more to do.

Jinja has no `break` of its own, so a template that searches sets a flag and then idles through the
remaining items. Gemma 4's does that over all messages for each one, which takes quadratic time.
"""

from jinja2 import nodes


def break_idle_loops(tree: nodes.Template) -> None:
    """Put a `break` where a loop's whole body is an `if` on a flag, in the branch that is empty.

    That branch changes nothing, so every later item would take it too.
    """
    for loop in list(tree.find_all(nodes.For)):
        match loop:
            case nodes.For(
                target=nodes.Name(name=item),
                iter=nodes.Call(node=nodes.Name(name="range")),  # an iterator may be read again
                body=[nodes.If() as choice],
                else_=[],
                test=None,
            ) if _is_flag(choice.test, changing=(item, "loop")):
                if not choice.body:
                    choice.body = [nodes.Break(lineno=choice.lineno)]
                elif not (choice.elif_ or choice.else_):
                    choice.else_ = [nodes.Break(lineno=choice.lineno)]


def _is_flag(test: nodes.Node, changing: tuple[str, ...]) -> bool:
    """Whether a test is `name.attribute` or its negation, of a name that the loop does not set."""
    match test.node if isinstance(test, nodes.Not) else test:
        case nodes.Getattr(node=nodes.Name(name=name)):
            return name not in changing
    return False
