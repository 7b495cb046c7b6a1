from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumon.accounting.averages import Average


def average(pairs):
    return reduce(lambda total, pair: total.plus(*pair), pairs, Average())


@given(st.lists(st.tuples(st.floats(0, 700), st.floats(0.01, 60)), min_size=1), st.integers(0, 9))
def test_parts_merge_into_the_mean_weighted_by_time(pairs, cut):
    values, seconds = zip(*pairs, strict=True)
    merged = average(pairs[:cut]).merged(average(pairs[cut:]))
    assert merged.mean == pytest.approx(sum(v * s for v, s in pairs) / sum(seconds))
    assert (merged.low, merged.high) == (min(values), max(values))


def test_no_time_has_no_mean_and_a_constant_is_exact():
    assert Average().mean is None
    assert average([(0.1, 0.3)] * 7).mean == 0.1
