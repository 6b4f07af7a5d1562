import pytest
from skainet_backend_example import ExampleProvider

from skainet.testing import check_conformance, conformance_cases

provider = ExampleProvider()


@pytest.mark.parametrize("case", conformance_cases(provider), ids=str)
def test_conformance(case):
    check_conformance(provider, case)
