import numpy as np
import pytest

from peakscale.pipeline.sources.files.opening import open_files


def _pieces(source):
    return [piece.compute(scheduler="sync") if hasattr(piece, "dask") else piece for piece in source.pieces]


@pytest.fixture(scope="session")
def rows():
    """Read a source's features as one matrix, holding each batch to the contract."""

    def read(source, max_rows=1000):
        batches = [batch for piece in _pieces(source) for batch in piece.features(max_rows)]
        for batch in batches:
            assert batch.dtype in (np.float32, np.float64)
            assert batch.flags.c_contiguous
            assert 0 < len(batch) <= max_rows
            assert batch.shape[1] == source.n_features
        with np.errstate(invalid="ignore"):  # Signalling NaNs.
            matrix = np.concatenate(batches).astype(np.float64)
        assert source.n_rows in (None, len(matrix))
        return matrix

    return read


@pytest.fixture(scope="session")
def carried():
    def read(source, max_rows=1000):
        import pyarrow as pa

        batches = [batch for piece in source.pieces for batch in piece.carried(max_rows)]
        return pa.Table.from_batches(batches, source.carried_schema)

    return read


@pytest.fixture(scope="session")
def faults():
    """Describe every row that is not finite."""

    def describe(source):
        found = []
        for piece in _pieces(source):
            finite = [row.all() for batch in piece.features(1000) for row in np.isfinite(batch)]
            found += [piece.describe_fault(row, None) for row, is_sound in enumerate(finite) if not is_sound]
        return found

    return describe


@pytest.fixture(scope="session")
def opened():
    def open_(path, features=None, id=None, keep=(), **options):
        paths = path if isinstance(path, list) else [path]
        return open_files(list(map(str, paths)), features, id, keep, ("row", "cluster"), **options)

    return open_
