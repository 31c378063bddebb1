import numpy as np
import pytest
from numpy.testing import assert_array_equal

from peakscale.algorithms.errors import InputError

X = np.arange(12).reshape(4, 3) / 7


def test_npy_files_are_mapped_and_joined(opened, rows, faults, tmp_path):
    np.save(tmp_path / "a-2.npy", X)
    np.save(tmp_path / "a-3.npy", X[:0])
    np.save(tmp_path / "a-10.npy", np.asfortranarray([[1, 2, 3], [4, np.inf, 6]], ">f2"))
    source = opened(tmp_path)
    assert_array_equal(rows(source, 3), [*X, [1, 2, 3], [4, np.inf, 6]])
    assert not next(source.pieces[0].features(2)).flags.owndata
    assert faults(source) == ["a-10.npy, row 1: column 1 is infinite (inf)"]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (X[0], "1D array"),
        (X[:0], "no rows"),
        (X.astype(str), "holds text"),
        (X.astype(object), "not of Python objects"),
        (X + 1j, "Complex"),
    ],
)
def test_an_npy_file_must_hold_a_matrix(opened, tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(InputError, match=message):
        opened(tmp_path / "a.npy")


def test_npy_files_that_do_not_fit_are_refused(opened, tmp_path):
    np.save(tmp_path / "a.npy", X)
    np.save(tmp_path / "b.npy", X.T)
    with pytest.raises(InputError, match=r"b\.npy has 4 columns; a\.npy has 3"):
        opened(tmp_path)
    with pytest.raises(InputError, match="no named columns"):
        opened(tmp_path / "a.npy", id="id")
    assert opened(tmp_path / "a.npy", ["p", "q", "r"], exact=True).n_features == 3
    (tmp_path / "a.npy").write_bytes((tmp_path / "a.npy").read_bytes()[:-8])
    with pytest.raises(InputError, match=r"complete \.npy file"):
        opened(tmp_path / "a.npy")
