"""Converts a repository's SafeTensors when a name such as owner/repo:Q4_K_M is first used."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from skainet.architectures.loading import refuse_unsupported
from skainet.architectures.mixtures import MIXTURES
from skainet.errors import SourceError
from skainet.formats.hub.conversions import converted_path, make_once
from skainet.formats.hub.fetching import NotConvertedError, fetch

_log = logging.getLogger(__name__)
_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def converts_on_demand(call: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Decorate a call that opens models: if one is yet to be converted, do that and call again."""

    @wraps(call)
    def retrying(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        done = set()
        while True:
            try:
                return call(*args, **kwargs)
            except NotConvertedError as error:
                if error.request in done:
                    raise
                missing = error
            done.add(missing.request)
            _convert(missing)

    return retrying


def source_of(missing: NotConvertedError) -> Path:
    """The SafeTensors that a conversion is made from. They are downloaded if need be."""
    request = missing.request
    if missing.quantize not in MIXTURES:
        raise SourceError(
            f"{request.repo} has no GGUF files, and cannot be converted to {missing.quantize}; "
            f"choose one of {', '.join(MIXTURES)}."
        )
    whole = replace(request, variant=None)
    return fetch(whole, newest=not missing.is_source_cached, check=refuse_unsupported)


def _convert(missing: NotConvertedError) -> None:
    from skainet.api.conversion.converting import convert

    source, name = source_of(missing), missing.quantize
    _log.warning("Converting %s to %s, which is done only once.", missing.request.repo, name)
    make_once(converted_path(source, name), lambda out: convert(source, out, quantize=name))
