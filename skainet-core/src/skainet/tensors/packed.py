"""The packed tensor: bytes, usually of a mapped file, with a name, a shape and an encoding."""

import math
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skainet.errors import ArgumentError, ModelFileError
from skainet.tensors.encodings import F32, Encoding, encoding_named

Bytes = NDArray[np.uint8]
Floats = NDArray[np.float32]
Ints = NDArray[np.int32]

_VALUES_PER_SLICE = 1 << 19  # re-encoding works on 2 MB of floats at a time


@dataclass(frozen=True, eq=False)
class PackedTensor:
    """Row-major values whose last axis is stored in blocks of an encoding.

    Making, slicing or adapting a tensor reads nothing: `read` runs when `data` is first used. So a
    graph and its memory plan come from a file's header alone.
    """

    name: str
    shape: tuple[int, ...]
    encoding: Encoding
    read: Callable[[], Bytes] = field(repr=False)
    adapter: str | None = None
    """What was done to the file's bytes, if `data` is a copy rather than a view of them."""

    @classmethod
    def from_bytes(
        cls, data: Any, encoding: str | Encoding, shape: Sequence[int], name: str = "weight"
    ) -> "PackedTensor":
        """Wrap a contiguous buffer (bytes, an mmap, an array) without copying it."""
        kind = encoding_named(str(encoding))
        try:
            sizes = tuple(operator.index(size) for size in shape)
            flat = np.frombuffer(data, np.uint8)
        except (TypeError, ValueError, BufferError) as error:
            raise ArgumentError(
                f"{name} needs a contiguous buffer and a shape of integers ({error})."
            ) from None
        if not sizes or min(sizes) < 1 or sizes[-1] % kind.block_size:
            raise ArgumentError(
                f"{name} cannot have the shape {sizes}: sizes must be positive, and a row of "
                f"{kind} holds a multiple of {kind.block_size} values."
            )
        tensor = cls(name, sizes, kind, lambda: flat)
        if flat.size != tensor.nbytes:
            raise ArgumentError(
                f"{name} has {flat.size} bytes, but {sizes} values of {kind} take {tensor.nbytes}."
            )
        return tensor

    @classmethod
    def from_array(cls, values: ArrayLike, name: str = "weight") -> "PackedTensor":
        """Dense values as F32; a contiguous float32 array is not copied."""
        array = np.ascontiguousarray(values, np.float32)
        return cls.from_bytes(array, F32, array.shape, name)

    @property
    def n_rows(self) -> int:
        """The product of all axes but the last."""
        return math.prod(self.shape[:-1])

    @property
    def row_bytes(self) -> int:
        return self.encoding.row_bytes(self.shape[-1])

    @property
    def nbytes(self) -> int:
        return self.n_rows * self.row_bytes

    @cached_property
    def data(self) -> Bytes:
        """The packed bytes, as (n_rows, row_bytes)."""
        return self.read().reshape(self.n_rows, self.row_bytes)

    def decode(self) -> Floats:
        """All values, exactly. This copies a packed matrix, so keep it for vectors and tests."""
        return self.encoding.decode(self.data).reshape(self.shape)

    def rows(self, start: int, stop: int) -> "PackedTensor":
        """A view of a range of rows, such as the keys in a fused QKV matrix, or one expert."""
        shape = (stop - start, self.shape[-1])
        return PackedTensor(
            self.name, shape, self.encoding, lambda: self.data[start:stop], self.adapter
        )

    def reshaped(self, *shape: int) -> "PackedTensor":
        """A view of the same values in another shape."""
        return PackedTensor(self.name, shape, self.encoding, lambda: self.data, self.adapter)

    def adapted(
        self,
        adapter: str,
        change: Callable[[Floats], ArrayLike],
        shape: tuple[int, ...] | None = None,
    ) -> "PackedTensor":
        """An F32 copy of a small tensor, its values passed through `change`."""

        def read() -> Bytes:
            return np.ascontiguousarray(change(self.decode()), np.float32).view(np.uint8)

        return PackedTensor(self.name, shape or self.shape, F32, read, adapter)

    def slices(self, encoding: Encoding) -> Iterator[Bytes]:
        """The rows in an encoding, a few at a time, so that no dense copy is ever whole."""
        step = max(1, _VALUES_PER_SLICE // self.shape[-1])
        for start in range(0, self.n_rows, step):
            rows = self.data[start : start + step]
            yield rows if encoding == self.encoding else self._recode(rows, encoding)

    @np.errstate(all="ignore")
    def _recode(self, rows: Bytes, encoding: Encoding) -> Bytes:
        """Re-encode rows, on one thread: others would each keep heap beyond the memory plan."""
        values = self.encoding.decode(rows)
        if not np.isfinite(values).all():
            raise not_finite(self.name)
        return encoding.encode(values)

    def encoded(self, encoding: Encoding) -> "PackedTensor":
        """This tensor if it has that encoding, or else a copy that has."""
        if encoding == self.encoding:
            return self

        def read() -> Bytes:
            data = np.empty((self.n_rows, encoding.row_bytes(self.shape[-1])), np.uint8)
            start = 0
            for rows in replace(self).slices(encoding):  # so that a copy between is not kept
                data[start : start + len(rows)] = rows
                start += len(rows)
            return data

        return PackedTensor(self.name, self.shape, encoding, read, f"{self.encoding} to {encoding}")


def not_finite(name: str) -> ModelFileError:
    return ModelFileError(
        f"The tensor {name} has values that are not finite, so the model's weights are damaged; "
        "download it again."
    )


def count_values(tensors: Iterable[PackedTensor]) -> int:
    return sum(math.prod(tensor.shape) for tensor in tensors)


def commonest_encoding(tensors: Iterable[PackedTensor]) -> Encoding:
    """The encoding of most of their values."""
    n_values: Counter[Encoding] = Counter()
    for tensor in tensors:
        n_values[tensor.encoding] += math.prod(tensor.shape)
    return n_values.most_common(1)[0][0]


class Placeholder(PackedTensor):
    """A tensor with a shape and an encoding but no data."""

    def __init__(self, shape: tuple[int, ...], encoding: Encoding) -> None:
        def read() -> Bytes:
            raise TypeError("a placeholder has no data")

        super().__init__("placeholder", shape, encoding, read)
