"""Tells Dask that a result has the same rows, in the same partitions, as the frame it came from.

Without known divisions, `frame["cluster"] = labels` shuffles both sides by index. Where index values
repeat, as they do after `read_parquet`, that can pair rows with other rows' labels. Dask pairs by
partition only if both sides descend, partition by partition, from one source. It has no public way to
declare that, so these expressions claim it here, and vanish when the plan is lowered.
"""

from itertools import accumulate
from typing import Any

from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Expr
from dask.dataframe.dask_expr._repartition import RepartitionToFewer
from dask.dataframe.dask_expr.io.io import FusedIO


class _Untraced(Expr):
    """Dask does not trace the descent of what has no dimensions."""

    _parameters = ["frame"]  # noqa: RUF012
    ndim = 0

    @property
    def _meta(self) -> Any:
        return self.frame._meta

    def _divisions(self) -> Any:
        return self.frame.divisions

    def _lower(self) -> Any:
        return self.frame


class _Descendant(Blockwise):
    _parameters = ["frame", "result"]  # noqa: RUF012

    @property
    def _meta(self) -> Any:
        return self.result._meta

    def _divisions(self) -> Any:
        return self.frame.divisions

    def _lower(self) -> Any:
        result = self.result
        if self.frame.npartitions != result.npartitions:
            # The optimiser has joined runs of small files in the frame, so the result must follow.
            runs = next(self.frame.find_operations(FusedIO))._fusion_buckets
            result = _Joined(result, len(runs), tuple(accumulate(map(len, runs), initial=0)))
        return _Indexed(self.frame, result)


class _Indexed(Blockwise):
    """Joining files, or filtering as they are read, can number the frame's rows afresh."""

    _parameters = ["frame", "result"]  # noqa: RUF012

    @staticmethod
    def operation(frame: Any, result: Any) -> Any:
        # Where filters were merged, the frame has more rows, and the two pair by index.
        return result.set_axis(frame.index) if len(result) == len(frame) else result


class _Joined(RepartitionToFewer):
    _parameters = ["frame", "new_partitions", "boundaries"]  # noqa: RUF012

    @property
    def _partitions_boundaries(self) -> list[int]:
        return list(self.boundaries)


def aligned_with(frame: Any, result: Any) -> Any:
    return new_collection(_Descendant(frame.expr, _Untraced(result.expr)))
