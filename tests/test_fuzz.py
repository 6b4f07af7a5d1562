"""The first inputs of each of the fuzzer's targets. `python -m fuzz` goes on from there."""

import pytest
from fuzz import harness

import needs
import skainet

N_INPUTS = dict.fromkeys(harness.NAMES, 40) | {"families": 8, "retrievers": 10, "imatrix": 10}
N_INPUTS |= {"towers": 5, "heads": 3, "store": 1, "adapters": 10, "replies": 200, "sizes": 200}


@pytest.mark.parametrize("name", harness.NAMES)
def test_an_input_gives_a_right_result_or_one_of_our_errors(name, native, tmp_path):
    for module in ("fastapi", "httpx", "prometheus_client") if name == "server" else ():
        needs.module(module)
    with harness.opened(name, tmp_path) as check:
        outcomes = [harness.is_accepted(check, seed) for seed in range(N_INPUTS[name])]
    assert any(outcomes), "the samples themselves are refused"


def test_any_other_error_is_a_fault_that_names_its_input():
    with pytest.raises(KeyError) as fault:
        harness.is_accepted(lambda draw: {}[draw.note("a", 1)], 7)
    assert fault.value.__notes__ == ["Input 7: 'a' 1"]


def test_a_message_is_one_short_line_whatever_it_quotes():
    assert str(skainet.SourceError("a\x1b[2J\r\nü\udce9")) == r"a\x1b[2J ü\udce9"
    message = str(skainet.ArgumentError(f"{'9' * 10**6} is not a size."))
    assert len(message) < 5000
    assert message.endswith("99 is not a size.")
