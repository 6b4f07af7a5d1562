"""Runs a vision tower over a picture's tiles, a piece at a time."""

import itertools
import threading
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait

import numpy as np
from numpy.typing import ArrayLike

from skainet.engine.prompt import Embeddings
from skainet.runtime.caches.layout import pages_for
from skainet.runtime.program import InputRows, Program, Segment

Inputs = Mapping[str, ArrayLike]

_WAIT_SECONDS = 0.005
"""The length of a piece that only waits for a picture's pixels."""


def _first_tile(tiles: Iterator[Inputs]) -> Generator[bool, None, Inputs]:
    """Prepare the first tile on another thread, as decoding a photo is too long for one piece."""
    tile: Future[Inputs] = Future()

    def prepare() -> None:
        try:
            tile.set_result(next(tiles))
        except BaseException as error:
            tile.set_exception(error)

    threading.Thread(target=prepare, name="skainet-picture", daemon=True).start()
    while not wait([tile], _WAIT_SECONDS).done:
        yield False
    return tile.result()


class TowerRunner:
    """A tower's programs in the order in which they run. It holds one tile at a time."""

    def __init__(self, programs: Sequence[Program], patches_per_token: int) -> None:
        self._programs, self._patches_per_token = programs, patches_per_token

    def encode(self, tiles: Iterator[Inputs]) -> Generator[bool, None, Embeddings]:
        """Compute the rows of all the tiles, as `RowSource.encode` describes."""
        done: list[Embeddings] = []
        first = yield from _first_tile(tiles)
        for inputs in itertools.chain([first], tiles):
            yield True
            while (rows := (yield from self._encode_tile(inputs))) is None:
                yield True  # it was broken off, but somebody still wants it
            done.append(rows)
        return {name: np.concatenate([rows[name] for rows in done]) for name in done[0]}

    def cancel(self) -> None:
        """Break off the present tile. Any thread may call this."""
        for program in self._programs:
            program.cancel()

    def close(self) -> None:
        for program in self._programs:
            program.close()
        self._programs = ()

    def _encode_tile(self, inputs: Inputs) -> Generator[bool, None, Embeddings | None]:
        for program in self._programs:
            program.clear_cancellation()
        n_rows = len(np.asarray(next(iter(inputs.values()))))
        for program in self._programs:
            if program is not self._programs[0]:  # the projector, which reads merged rows
                n_rows //= self._patches_per_token
                inputs = {name: np.reshape(rows, (n_rows, -1)) for name, rows in inputs.items()}
            given = [InputRows(name, rows) for name, rows in inputs.items()]
            pages = dict.fromkeys(program.step.page_tables, range(pages_for(n_rows)))
            segment = Segment([0] * n_rows, page_tables=pages, inputs=given)
            for is_whole in program.run_in_pieces([segment]):
                if not is_whole:
                    return None
                yield False
            inputs = {name: rows[:n_rows] for name, rows in program.results.items()}
        return {name: np.array(rows) for name, rows in inputs.items()}
