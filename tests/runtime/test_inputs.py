"""A graph's declared inputs, given in place of their defaults."""

from contextlib import closing

import numpy as np
import pytest

from skainet.assembly.allocation import allocate
from skainet.assembly.preparation import prepare
from skainet.runtime.program import InputRows, Segment

IDS = [5, 900, 17, 4000, 3, 77]


@pytest.fixture(params=["native", "scalar"])
def program(request, synthetic_model):
    program, _ = allocate(prepare(synthetic_model, backend=request.param, context=64))
    with closing(program):
        yield program


def logits(program, ids, *inputs):
    program.run([Segment(ids, 0, 2, {None: [0]}, inputs=inputs)])
    return program.results["logits"][:2].copy()


def test_embeddings_in_place_of_ids_give_the_same_logits(program):
    table = program.lowered.graph.nodes[0].op.table
    embeddings = table.encoding.decode(table.data[IDS[1:4]])
    masked = [IDS[0], 0, 0, 0, *IDS[4:]]
    expected, of_masked = logits(program, IDS), logits(program, masked)
    assert not np.allclose(expected, of_masked)
    assert np.array_equal(logits(program, masked, InputRows("embeddings", embeddings, 1)), expected)
    assert np.array_equal(logits(program, masked), of_masked)  # nothing is left for the next step


def test_rope_positions_are_apart_from_places_in_the_cache(program):
    """RoPE is relative, so a shift changes little, even one far beyond the cache's end."""
    expected = logits(program, IDS)
    shifted = logits(program, IDS, InputRows("positions", np.arange(6) + 500))
    spread = logits(program, IDS, InputRows("positions", np.arange(6) * 9))
    assert 3 * np.linalg.norm(shifted - expected) < np.linalg.norm(spread - expected)


def test_a_row_sees_later_ones_up_to_its_last_visible_position(program):
    changed = [*IDS[:-1], 78]
    assert np.array_equal(logits(program, IDS)[0], logits(program, changed)[0])
    ahead = InputRows("last_visible", [5], 4)
    assert not np.allclose(logits(program, IDS, ahead)[0], logits(program, changed, ahead)[0])


@pytest.mark.parametrize("program", ["native"], indirect=True)
@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (InputRows("colours", [1]), "no input named 'colours'"),
        (InputRows("positions", [1, 2], 5), "outside its segment"),
        (InputRows("ids", [1 << 20]), "outside its table"),
        (InputRows("last_visible", [6], 5), "last visible"),
        (InputRows("last_visible", [4], 0), "last visible"),
        (InputRows("last_visible", [0], 1), "last visible"),
    ],
)
def test_inputs_that_do_not_fit_are_refused(program, given, cause):
    with pytest.raises(ValueError, match=cause):
        logits(program, IDS, given)
