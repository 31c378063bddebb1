"""How new nodes stand among the fitted ones, judged from a list of each kind. Lists are nearest first."""

import numpy as np

from peakscale.algorithms.arrays import Bools, Floats, Ints, RowIds
from peakscale.algorithms.geometry.copies import CopyScale, listed_originals

# With one new row in a hundred, chance crowds one of them in 3e10; with one in thirty, one in 1e7.
CROWD = 8


def are_crowded(
    weights: Floats, new_distances: Floats, new_weights: Floats, distances: Floats, fitted_weights: Floats
) -> Bools:
    """Whether, within a node's few nearest fitted ones, it and the other new ones weigh as much as those."""
    is_near = new_distances <= distances[:, CROWD - 1 : CROWD]
    return weights + (new_weights * is_near).sum(axis=1) >= fitted_weights[:, :CROWD].sum(axis=1)


def find_originals(
    rows: RowIds, distances: Floats, listed_rows: RowIds, first_rows: RowIds, scale: CopyScale
) -> Ints:
    """The column that holds the earlier row which each node nearly repeats, or -1.

    Each of the three tables is the two lists side by side. `first_rows` are the rows that those repeat.
    """
    k, nodes = distances.shape[1] // 2, np.arange(len(rows))
    order = np.lexsort((listed_rows, distances))[:, :k]
    distances, listed_rows, first_rows = (
        np.take_along_axis(table, order, 1) for table in (distances, listed_rows, first_rows)
    )
    slots = np.where(distances < np.inf, len(rows) + np.arange(order.size).reshape(order.shape), -1)
    places, _ = listed_originals(slots.astype(np.int32), distances, np.append(rows, listed_rows), scale, k)
    # A list that is all within the radius is in a dense region, unless the fit took that for a clump.
    is_dense = (distances[:, -1] < scale.radius) & (first_rows[:, 0] != first_rows[:, 1])
    places = np.where(distances[:, 0] == 0, 0, np.where(is_dense, -1, places))
    return np.where(places < 0, -1, order[nodes, places])
