"""A kit for backend authors: references, test weights and a conformance suite.

    @pytest.mark.parametrize("case", conformance_cases(provider), ids=str)
    def test_conformance(case):
        check_conformance(provider, case)

The suite compares with the `scalar` provider, so skainet-backend-scalar must be installed.
"""

from skainet.testing.case import Case
from skainet.testing.conformance import check_conformance, conformance_cases
from skainet.testing.gates import assert_close_on_average, assert_close_per_element
from skainet.testing.references import (
    Rounding,
    q4_k_matmul,
    q6_k_matmul,
    q8_activation_matmul,
    quantize_activations,
    reference_matmul,
)
from skainet.testing.weights import extreme_weight, faint_weight, random_weight

__all__ = [
    "Case",
    "Rounding",
    "assert_close_on_average",
    "assert_close_per_element",
    "check_conformance",
    "conformance_cases",
    "extreme_weight",
    "faint_weight",
    "q4_k_matmul",
    "q6_k_matmul",
    "q8_activation_matmul",
    "quantize_activations",
    "random_weight",
    "reference_matmul",
]
