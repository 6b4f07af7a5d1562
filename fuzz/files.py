"""Random edits of files, each according to its format."""

import contextlib
import json
import struct
from functools import cache

import gguf
import numpy as np
import safetensors.numpy

from formats import samples
from fuzz.edits import edited_bytes, edited_json, edited_text, edited_tree

_FILLS = (0, -1, 1e-42, 1e30, np.inf, np.nan)


@contextlib.contextmanager
def edited_file(path, draw, extras=None, *, weights=False):
    """Puts an edited file in the place of this one, for a while.

    `extras` are settings that may be added. With `weights`, the values of tensors may change.
    """
    draw.note(f"{path.parent.name}/{path.name}")
    original = path.rename(path.with_name(f"{path.name}.original"))
    try:
        if draw.chance(0.02):
            draw.note("missing")
        elif path.suffix == ".gguf" and draw.chance(0.9):
            _write_gguf(original, path, draw, extras, weights)
        else:
            path.write_bytes(_edited(original.read_bytes(), path.suffix, draw, extras, weights))
        yield
    finally:
        original.replace(path)


def _edited(data, suffix, draw, extras, weights):
    if suffix == ".json":
        return edited_json(data, draw, extras)
    if suffix in (".txt", ".jinja"):
        return edited_text(data.decode(), draw).encode(errors="surrogatepass")
    if suffix == ".gguf" and not weights:
        return edited_bytes(data[:2048], draw) + data[2048:]
    if suffix != ".safetensors":
        return edited_bytes(data, draw)
    if draw.chance(0.2):
        header, values = samples.split_safetensors(data)
        return samples.join_safetensors(edited_json(header, draw), values)
    tensors = dict(sorted(safetensors.numpy.load(data).items()))
    return safetensors.numpy.save(_edited_tensors(tensors, draw, weights))


def _edited_tensors(tensors, draw, weights):
    name, other = (draw.choice(list(tensors)) for _ in range(2))
    tensors = dict(tensors)
    values = tensors.pop(name)
    forms = {
        "dropped": None,
        "renamed": values,
        "another's": tensors.get(other) if weights else None,
        "flat": values.ravel(),
        "nested": values[None],
        "transposed": values.T,
        "shorter": values[1:],
        "narrower": values[..., 1:],
        "longer": np.concatenate([values, values]),
        "empty": values[:0],
        "integers": np.ones_like(values, np.int32),
        "doubles": values.astype(np.float64),
    }
    if weights and draw.chance(0.4):
        form = draw.choice(_FILLS)
        values = values.astype(np.float32)
        values.flat[draw.choice([0, slice(None)])] = form
    else:
        values = forms[form := draw.choice(list(forms))]
    draw.note(name, form)
    if form == "renamed":
        name = edited_text(name, draw, name.split(".")).encode(errors="replace").decode()
    return tensors if values is None else tensors | {name: np.ascontiguousarray(values)}


@cache
def _read_gguf(path):
    reader = gguf.GGUFReader(path)
    keys = {key: field.contents() for key, field in reader.fields.items() if key[:5] != "GGUF."}
    return keys, {tensor.name: np.array(tensor.data) for tensor in reader.tensors}


def _write_gguf(original, path, draw, extras, weights):
    """Edits are drawn until there is one that the format can hold."""
    keys, tensors = _read_gguf(original)
    prefix = keys["general.architecture"]
    extras = {f"{prefix}.{key}": value for key, value in (extras or {}).items()}
    while True:
        on_tensors = draw.chance(0.8 if weights else 0.25)
        new_keys = dict(keys) if on_tensors else edited_tree(keys, draw, extras)
        new_tensors = _edited_tensors(tensors, draw, weights) if on_tensors else tensors
        architecture = new_keys.pop("general.architecture", "")
        with contextlib.suppress(ArithmeticError, TypeError, ValueError, struct.error):
            json.dumps(new_keys, ensure_ascii=False).encode()
            typed = {key: _typed(value) for key, value in new_keys.items()}
            return samples.write_gguf(path, typed, new_tensors, architecture)
        draw.note("which GGUF cannot hold")


def _typed(value):
    is_wide = type(value) is int and not 0 <= value < 2**32
    return (value, gguf.GGUFValueType.INT64) if is_wide else value
