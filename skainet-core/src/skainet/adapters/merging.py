"""Merges an adapter into a checkpoint. Its fit is checked at once, and tensors merge on use."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import IO, Any

import numpy as np

from skainet.adapters.changes import read_changes
from skainet.adapters.files import Adapter
from skainet.adapters.low_rank import LowRank
from skainet.adapters.places import Place, Places, unwrapped
from skainet.adapters.scratch import Scratch
from skainet.adapters.tokenizer import has_vocabulary, merged_vocabulary
from skainet.architectures.hf.checkpoint import with_settings
from skainet.architectures.hparams import vocab_size
from skainet.architectures.loading import build
from skainet.architectures.registry import layouts_for
from skainet.architectures.weights import is_same_shape
from skainet.errors import ArgumentError, ModelFileError
from skainet.formats import Checkpoint
from skainet.tensors import F32, Bytes, Encoding, PackedTensor, encoding_named

_UNTIED = {"tie_word_embeddings": False, "tie_embedding": False}
_LARGEST_WEIGHT = float(np.finfo(np.float16).max)


@dataclass
class _Piece:
    """A matrix or a vector, and the LoRA that is to be added to it."""

    tensor: PackedTensor
    change: LowRank | None = None


def merged(base: Checkpoint, adapter: Adapter, scratch: IO[bytes], *, exact: bool) -> Checkpoint:
    """The base model with the adapter in it. Merged matrices are kept in the file `scratch`.

    They are F32 if the base's are or if `exact`, and else F16: BF16 or blocks would round much of
    a small change away.
    """
    merge = _Merge(base, adapter)
    room, tensors = Scratch(scratch), dict(merge.places.tensors)
    for name, pieces in merge.pieces().items():
        first = tensors[name]
        shape = first.shape if None not in pieces else pieces[None].tensor.shape
        is_exact = exact or first.encoding == F32 or len(shape) == 1
        encoding = F32 if is_exact else encoding_named("F16")
        make = partial(_merged_rows, adapter, _in_order(first, pieces), encoding)
        read = room.reserve(encoding.row_bytes(math.prod(shape)), make)
        tensors[name] = PackedTensor(first.name, shape, encoding, read, "merged")
    result = replace(base, tensors=tensors, config=merge.config())
    if merge.is_resized or has_vocabulary(adapter.folder):
        read_vocabulary = cache(partial(merged_vocabulary, base, adapter.folder, merge.n_vocab))
        result = replace(result, read_vocabulary=read_vocabulary)
    return result


class _Merge:
    """An adapter's changes, matched with the base model's tensors."""

    def __init__(self, base: Checkpoint, adapter: Adapter) -> None:
        self._base, self._adapter = base, adapter
        family, net, outputs = build(base, None)
        changes = read_changes(adapter)
        # A GGUF does not say which of its family's model types it was made from.
        options = [Places(family, layout, net, base.tensors) for layout in layouts_for(base)]
        if not options:
            raise self._misfit(f"nothing is known of how transformers names a {family.name} model")
        self.places = min(
            options, key=lambda each: len(each.low_ranks(changes).keys() - each.by_name)
        )
        self._values, self._low_ranks = self.places.values(changes), self.places.low_ranks(changes)
        self._table, self._head = map(self.places.table_name, ("token_embd", "output"))
        table = self._values.get(self._table)
        self.n_vocab = table.shape[0] if table else vocab_size(net)
        self.is_resized = self.n_vocab != vocab_size(net)
        is_tied = outputs.logits is not None and "output.weight" not in net.weights.taken
        self._is_untied = is_tied and self._untie()

    def config(self) -> Mapping[str, Any]:
        """The merged model's settings."""
        base, sizes = self._base, {"vocab_size": self.n_vocab} if self.is_resized else {}
        if base.dialect == "hf":
            return with_settings(base.config, sizes | (_UNTIED if self._is_untied else {}))
        keys = {f"{base.architecture}.{key}": size for key, size in sizes.items()}
        return {**base.config, **keys} if keys else base.config

    def pieces(self) -> dict[str, dict[range | None, _Piece]]:
        """For each of the base's tensors that changes, the pieces that do, by their rows."""
        found: dict[str, dict[range | None, _Piece]] = defaultdict(dict)
        for name in self._values | self._low_ranks:
            if not (place := self.places.by_name.get(name)):
                raise self._misfit(f"it changes {name}, which the model does not have")
            found[place.name][place.rows] = self._piece(name, place)
        self._check_depth()
        return found

    def _piece(self, name: str, place: Place) -> _Piece:
        tensor = self.places.tensors[place.name]
        if place.rows:
            tensor = replace(tensor).rows(place.rows.start, place.rows.stop)
        shape = tensor.shape
        if self.is_resized and name in (self._table, self._head):
            shape = (self.n_vocab, *shape[1:])
        if value := self._values.get(name):
            stored = self.places.stored_value(place, value)
            self._check_shape(name, stored.shape, shape)
            tensor = stored.reshaped(*shape)
        if change := self._low_ranks.get(name):
            change = self.places.stored_low_rank(place, change)
            self._check_shape(name, change.shape, tensor.shape)
        return _Piece(tensor, change)

    def _untie(self) -> bool:
        """Give a tied head a tensor of its own, if the adapter makes it differ from the table.

        In peft the two share their weights, but neither a LoRA nor a copy in `modules_to_save`.
        """
        values, settings, pair = self._values, self._adapter.settings, (self._table, self._head)
        copied = tuple(f"{unwrapped(name)}.weight" for name in settings.names("modules_to_save"))
        are_copies_tied = settings.flag("ensure_weight_tying")
        for one, other in (pair, pair[::-1]):
            if one in values and (are_copies_tied or not one.endswith(copied)):
                values.setdefault(other, values[one])
        if self._low_ranks.keys().isdisjoint(pair) and _are_equal(*map(values.get, pair)):
            values.pop(self._head, None)
            return False
        own = self._head if self._base.dialect == "hf" else "output.weight"
        head = self.places.by_name.setdefault(self._head, Place(own))
        self.places.tensors[head.name] = self.places.tensors[self.places.by_name[self._table].name]
        return True

    def _check_shape(self, name: str, found: tuple[int, ...], wanted: tuple[int, ...]) -> None:
        if not is_same_shape(found, wanted):
            raise self._misfit(f"its {name} has the shape {found}, but the model's has {wanted}")

    def _check_depth(self) -> None:
        """Refuse an adapter that was made for a model with fewer layers."""
        layers, roles = zip(*map(self.places.layer_of, self._low_ranks), strict=True)
        last, adapted = max(layers), set(roles)
        if last >= 0 and self._adapter.settings.covers_all_layers:
            for name in sorted(self.places.by_name):
                layer, role = self.places.layer_of(name)
                if layer > last and role in adapted:
                    raise self._misfit(f"it ends at layer {last}, and has nothing for {name}")

    def _misfit(self, fault: str) -> ArgumentError:
        made_for = self._adapter.settings.keys.get("base_model_name_or_path")
        hint = f" It was made for {str(made_for)[:200]!r}." if made_for else ""
        return ArgumentError(
            f"The adapter {self._adapter.folder} does not fit {self._base.name}: {fault}.{hint}"
        )


def _are_equal(a: PackedTensor | None, b: PackedTensor | None) -> bool:
    return a is b or bool(a and b and np.array_equal(a.data, b.data))


def _in_order(whole: PackedTensor, pieces: Mapping[range | None, _Piece]) -> list[_Piece]:
    """The pieces that change, with the rows between them that do not."""
    if None in pieces:
        return [pieces[None]]
    ordered, start = [], 0
    for rows in sorted(filter(None, pieces), key=lambda rows: rows.start):
        ordered += [_Piece(whole.rows(start, rows.start)), pieces[rows]]
        start = rows.stop
    return [*ordered, _Piece(whole.rows(start, whole.n_rows))]


def _merged_rows(adapter: Adapter, pieces: list[_Piece], encoding: Encoding) -> Iterator[Bytes]:
    for piece in pieces:
        tensor, change = piece.tensor, piece.change
        if not change:
            yield from replace(tensor).slices(encoding)
            continue
        matrix = tensor if tensor.shape == change.shape else tensor.reshaped(*change.shape)
        with np.errstate(all="ignore"):  # an overflow is reported below
            for values in change.added_to(matrix):
                if not np.abs(values).max() <= _LARGEST_WEIGHT:
                    raise ModelFileError(
                        f"{tensor.name} has values that are not finite, or too large for F16, once "
                        f"{adapter.folder} is merged into it, so one of the two is damaged."
                    )
                yield encoding.encode(values)
