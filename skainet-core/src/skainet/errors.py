"""Every expected failure. A message is one sentence that names the cause, and a hint if any."""

import re
from collections.abc import Collection

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_LONGEST_MESSAGE = 4000


class SkainetError(Exception):
    """The base of every expected failure."""

    def __str__(self) -> str:
        """The message as one line that is safe to print, whatever it quotes of a user's input."""
        message, half = super().__str__(), _LONGEST_MESSAGE // 2
        if len(message) > _LONGEST_MESSAGE:
            message = f"{message[:half]}...{message[-half:]}"
        return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], " ".join(message.splitlines()))


class ArgumentError(SkainetError, ValueError):
    """A call was given a value that it cannot use."""

    def __init__(self, *args: object, index: int | None = None) -> None:
        super().__init__(*args)
        self.index = index
        """Which text of `embed`, or which document of `rerank`, is too long or empty, from 0."""


class ContextLengthError(ArgumentError):
    """A prompt does not fit the model's context."""

    def __init__(
        self, message: str, *, n_tokens: int = 0, context: int = 0, index: int | None = None
    ) -> None:
        super().__init__(message, index=index)
        self.n_tokens, self.context = n_tokens, context
        """Of a huge prompt, only the tokens of its start are counted."""


class ConstraintError(ArgumentError):
    """A JSON schema or regular expression cannot be enforced, or its output was cut off."""


class SourceError(SkainetError):
    """A model could not be found, downloaded or written."""


class ModelFileError(SkainetError):
    """A model's files are damaged, or are not a model."""


class UnsupportedModelError(ModelFileError):
    """A model's files are sound, but use something that this version cannot run."""


class ModelChangedError(ModelFileError):
    """A loaded model's file was overwritten or truncated, so the model must be loaded again."""


class TemplateError(SkainetError):
    """A chat template is missing, is faulty, or refuses the messages."""


class BackendError(SkainetError):
    """No provider can do what was asked."""


class InsufficientMemoryError(SkainetError):
    """A model's memory plan does not fit the memory that is available."""


class ClosedError(SkainetError):
    """A model was used after `close()`."""


class SlowBackendWarning(UserWarning):
    """A matmul was bound to a slow provider although none was asked for by name."""


def closed_error() -> ClosedError:
    """The error for using a model after `close()`."""
    return ClosedError("The model has been closed; load it again to use it.")


def unknown_option(name: str, known: Collection[str]) -> ArgumentError:
    """The error for a misspelt option, with the nearest known name."""
    import difflib

    near = difflib.get_close_matches(name, known, 1)
    hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(known)}."
    return ArgumentError(f"There is no option {name!r}; {hint}")
