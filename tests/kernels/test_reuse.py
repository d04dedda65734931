import weakref

import numpy as np
import pytest

from alsolike.kernels.reuse import Scratch, once_per_array, with_scratch


def lending(function):
    function.py_func = function
    return with_scratch(np.float32)(function)


def test_scratch_is_reused_but_not_while_in_use_nor_after_a_failure():
    @lending
    def run(work, zeros: Scratch):
        assert zeros.tolist() == [0] * 5
        return work(zeros)

    def fail(zeros):
        zeros[:] = 1
        raise KeyboardInterrupt

    assert np.shares_memory(run(np.asarray, 5), run(np.asarray, 5))
    assert not run(lambda outer: np.shares_memory(outer, run(np.asarray, 5)), 5)
    with pytest.raises(KeyboardInterrupt):
        run(fail, 5)
    assert not run(np.any, 5)


def test_a_result_lives_as_long_as_its_array():
    times, values = once_per_array(np.multiply), np.arange(3)
    result = weakref.ref(times(values, 2))
    assert times(values, 2) is result()
    assert times(values, 3).tolist() == [0, 3, 6]
    del values
    assert result() is None
