"""Spill files, with and without encryption."""

import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from spark_dist.engines import SpillFile


@pytest.mark.parametrize("encrypts", [False, True])
def test_arrays_come_back_and_only_a_plain_file_shows_them(tmp_path, monkeypatch, encrypts):
    monkeypatch.setattr(SpillFile, "_encrypts", encrypts)
    wide = np.random.default_rng(0).normal(size=(301, 401))  # several chunks, and a part of one
    arrays = [wide, wide, wide.T, np.arange(33, dtype=np.uint8), np.empty((0, 3))]
    file, original = SpillFile(str(tmp_path)), wide.copy()
    readers = [file.write(array) for array in arrays]
    for read, array in zip(readers[::-1] * 2, arrays[::-1] * 2, strict=True):
        assert_array_equal(read(), array, strict=True)
    assert_array_equal(wide, original)
    written = os.pread(file._file.fileno(), file.nbytes, 0)
    file.close()
    assert {row.tobytes() in written for row in wide[::50]} == {not encrypts}
    # A key stream that was used twice would give equal arrays equal bytes.
    assert (written[:64] == written[wide.nbytes :][:64]) != encrypts
