import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from weightport.rules.quantiles import quantile


@given(st.lists(st.floats(0, 1e6), min_size=1, max_size=64), st.sampled_from([0.5, 0.75, 0.9]))
def test_quantiles_are_numpys(values, share):
    assert quantile(np.array(values), share) == pytest.approx(np.quantile(values, share), abs=1e-6)
