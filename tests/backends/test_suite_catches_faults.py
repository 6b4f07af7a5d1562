"""The conformance suite passes a sound provider, and fails each one with a planted fault."""

import numpy as np
import pytest

import skainet
from skainet import PackedTensor
from skainet.backends import PerOpProvider, matmul_functions
from skainet.graph import ops
from skainet.testing import (
    Rounding,
    assert_close_on_average,
    assert_close_per_element,
    check_conformance,
    conformance_cases,
    q6_k_matmul,
    q8_activation_matmul,
    random_weight,
)


def provider_of(functions, **declarations):
    return type("Planted", (PerOpProvider,), {"functions": functions, **declarations})()


def check(provider, name, rounding=Rounding()):  # noqa: B008
    (case,) = (case for case in conformance_cases(provider) if case.name == name)
    check_conformance(provider, case, rounding)


def with_wrong_scale_offset(x, weight):
    """A Q6_K kernel that, in a row's last block, reads the last group's scale one byte early."""
    data = weight.data.copy()
    data[:, -3] = data[:, -4]
    return q6_k_matmul(x, PackedTensor.from_bytes(data, "Q6_K", weight.shape))


def test_a_wrong_scale_offset_passes_the_rms_gate_but_not_the_tight_one():
    rng = np.random.default_rng(0)
    weight = random_weight("Q6_K", (64, 2048))
    # As in a trained model, and unlike in random bytes, neighbouring scales are alike.
    weight.data.reshape(-1, 210)[:, 192:208] = rng.integers(90, 128, (64 * 8, 16))
    x = rng.standard_normal((8, 2048), np.float32)
    faulty = with_wrong_scale_offset(x, weight)

    assert_close_on_average(faulty, x @ weight.decode().T)
    with pytest.raises(AssertionError, match="elements are off"):
        assert_close_per_element(faulty, q6_k_matmul(x, weight))


def test_the_suite_catches_the_wrong_scale_offset():
    provider = provider_of(matmul_functions(with_wrong_scale_offset))
    with pytest.raises(AssertionError, match="elements are off"):
        check(provider, "matmul-Q6_K-19x4864", Rounding(int8=True))


@pytest.mark.parametrize("name", ["matmul-Q6_K-19x4864", "feed-forward-Q4_K", "experts-Q8_0"])
def test_rounding_passes_only_where_it_is_declared(name):
    provider = provider_of(matmul_functions(q8_activation_matmul))
    check(provider, name, Rounding(int8=True))
    with pytest.raises(AssertionError, match="elements are off"):
        check(provider, name)


def test_a_false_claim_of_invariance_is_caught():
    def add(op, call, a, b):
        return a + b if len(a) > 1 else np.nextafter(a + b, np.inf)

    functions = skainet.registry().find("scalar").functions | {ops.Add: add}
    check(provider_of(functions), "arithmetic-80")
    with pytest.raises(AssertionError, match="must not depend on steps or threads"):
        check(provider_of(functions, batch_invariant=True), "arithmetic-80")


def test_a_read_of_unwritten_slots_is_caught():
    sound = skainet.registry().find("scalar").functions[ops.Attention]

    def masks_by_multiplying(op, call, *inputs):
        out = sound(op, call, *inputs)
        return out + 0 * call.cache[call.step.page_tables[None][0, 0]].sum()

    with pytest.raises(AssertionError, match="is nan instead of"):
        check(provider_of({ops.Attention: masks_by_multiplying}), "attention-2-2-16")


def test_a_tie_that_goes_to_the_higher_id_is_caught():
    sound = skainet.registry().find("scalar").functions[ops.Candidates]

    def from_the_end(op, call, logits):
        ids, *rest = sound(op, call, logits[:, ::-1])
        return logits.shape[1] - 1 - ids, *rest

    provider = provider_of({ops.Candidates: from_the_end})
    check(provider, "candidates-64-of-1003")
    with pytest.raises(AssertionError, match="in the result 'ids'"):
        check(provider, "candidates-64-of-1003-ties")
