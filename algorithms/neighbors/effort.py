"""How hard an approximate graph searches."""

from math import inf
from typing import NamedTuple

# Labels vary from seed to seed with the neighbours that are missed. Below these sizes, missing few is cheap.
SMALL_ROWS, MEDIUM_ROWS = 25_000, 100_000


class Effort(NamedTuple):
    widening: float  # Multiplies the reach that was measured for each shard.
    cells: float  # In a shard, a row scans at most as many points as this many cells hold on average.
    shards: int | None  # The most other shards that it asks.
    thrift: float  # Multiplies the links that it may leave in shards unasked.
    descends: bool = False  # Whether it also tries its neighbours' neighbours.


NEAR_EXACT = Effort(widening=3, cells=inf, shards=None, thrift=0.02)
FOR_RECALL = Effort(widening=1, cells=inf, shards=None, thrift=1)
FOR_STEADY_LABELS = Effort(widening=2.5, cells=16, shards=8, thrift=0.2)
FOR_LABELS = Effort(widening=1, cells=6, shards=3, thrift=1)
# Very many small clusters are each scattered over cells and shards, where a plain search misses them.
FOR_SCATTERED = Effort(widening=1, cells=32, shards=16, thrift=1, descends=True)
SCATTERED_SHARE = 0.035  # The sign of that: more than this share of the lists are far off.


def choose_effort(n_rows: int, for_labels: bool) -> Effort:
    if n_rows < SMALL_ROWS:
        return NEAR_EXACT
    if not for_labels:
        return FOR_RECALL
    return FOR_STEADY_LABELS if n_rows < MEDIUM_ROWS else FOR_LABELS
