"""A bounded picture of a clustering, from which the plots and the report draw.

The keys of the result are part of the run format:

- "map_*": per sampled node, its "position", "row", "cluster", "is_noise" and, if there are levels, "finest";
  per listed cluster, the place of its "label"; per axis, the "frame" to show.
- "decision_*", where there are densities: "row", "cluster", "density", "delta" and "is_center".
- "tree_cluster", where there is a tree: the cluster of each piece's peak.
"""

from __future__ import annotations

import numpy as np

from peakscale.algorithms.arrays import Arrays, Floats, Ints, RowIds
from peakscale.algorithms.geometry.sampling import highest, priorities
from peakscale.algorithms.geometry.space import Space, variance_shares
from peakscale.algorithms.summaries import plot_data
from peakscale.algorithms.summaries.map_layout import add_to_layout, lay_out
from peakscale.pipeline.results.model import Model
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.sources.kinds import CATEGORY
from peakscale.pipeline.stages.dataset import Dataset

LISTED_CLUSTERS = 500
LAID_OUT_NODES = 4000
FLAT_NODES = 12_000  # Points that need no layout cost little.
SMALL_CLUSTER_NODES = 5000  # Shared among the listed clusters that an even sample would hardly touch.
DECISION_SAMPLE_NODES = 3000
OUTSTANDING_NODES = 500
OFFERED_NODES = 200_000  # From all the shards together: with very many, each offers fewer.
WIDEST = 1024  # Of more features, the overview uses those that vary most.
VARIANCE_VALUES = 1 << 23


def is_flat(model: Model) -> bool:
    """Whether the map can show the features themselves."""
    return model.features.count <= 2 and CATEGORY not in (model.features.kinds or ())


def overview(job: Job, model: Model) -> Arrays:
    data, clustering, sizes = model.dataset(job), model.clustering, model.census["rows"]
    points, n_listed = model.points, min(model.n_clusters, LISTED_CLUSTERS)
    features = _varied_features(data)
    names = ("cluster", "finest", "is_noise", "density", "delta")
    columns = {name: clustering.columns[name] for name in names if name in clustering.columns}
    centers, tree_nodes = clustering.centers[:n_listed], clustering.arrays.get("tree_nodes")
    is_log = bool(clustering.details.get("log_density"))
    offered = job.map(
        _offer,
        columns | {"row": points.rows, "count": points.counts},
        points.coordinates,
        features,
        points.first_nodes,
        (FLAT_NODES if is_flat(model) else LAID_OUT_NODES, points.n_nodes, int(sizes.sum())),
        plot_data.cluster_rates(sizes, n_listed, SMALL_CLUSTER_NODES),
        centers if tree_nodes is None else np.concatenate([centers, tree_nodes]),
        int(np.clip(OFFERED_NODES // points.n_shards, 8, OUTSTANDING_NODES)),
        is_log,
        data.seed,
    ).gather()
    # The even part comes first, and all of it in an order that owes nothing to the shards.
    sample, notable = offered["sample"], offered["notable"]
    sample = _rows_of(sample, np.lexsort((sample["row"], sample["draw"], ~sample["is_even"])))
    parts = {"map": _map(data, model, sample, n_listed)}
    if "density" in columns and "delta" in columns:
        parts["decision"] = _decision_graph(sample, notable, clustering.centers, is_log)
    if tree_nodes is not None:
        parts["tree"] = {"cluster": notable["cluster"][np.searchsorted(notable["node"], tree_nodes)]}
    return {f"{part}_{name}": values for part, arrays in parts.items() for name, values in arrays.items()}


def _rows_of(table: Arrays, places: Ints) -> Arrays:
    return {name: values[places] for name, values in table.items()}


def _varied_features(data: Dataset) -> Ints:
    width = data.points.width

    def build() -> Ints:
        shares = variance_shares(data.sample(min(VARIANCE_VALUES // width, 1000)).coordinates)
        return np.sort(highest(shares, WIDEST))

    return np.arange(width) if width <= WIDEST else data.remember("overview-features", build)


def _offer(
    columns: Arrays,
    coordinates: Floats,
    features: Ints,
    first_node: int,
    even: tuple[int, int, int],
    rates: Floats,
    wanted: RowIds,
    n_outstanding: int,
    is_log: bool,
    seed: int,
) -> dict[str, Arrays]:
    """A shard's part of the "sample", and its "notable" nodes: the wanted and the outstanding ones."""
    rows, counts = columns["row"], columns["count"]
    draws = 1 / priorities(rows, np.ones(1), seed)
    even_chances = plot_data.even_chances(counts, *even)
    chances = np.maximum(even_chances, counts * rates[columns["cluster"]])
    drawn = np.flatnonzero(draws <= chances)
    sample = _rows_of(columns, drawn) | {
        "node": drawn + first_node,
        "draw": draws[drawn],
        "is_even": draws[drawn] <= even_chances[drawn],
        "coordinates": coordinates[
            np.ix_(drawn, features) if len(features) < coordinates.shape[1] else drawn
        ],
    }
    is_notable = np.zeros(len(rows), bool)
    is_notable[wanted[(wanted >= first_node) & (wanted < first_node + len(rows))] - first_node] = True
    if "density" in columns and "delta" in columns:
        is_notable[
            plot_data.outstanding(columns["density"], columns["delta"], is_log, rows, n_outstanding)
        ] = True
    notable = np.flatnonzero(is_notable)
    return {"sample": sample, "notable": _rows_of(columns, notable) | {"node": notable + first_node}}


def _map(data: Dataset, model: Model, sample: Arrays, n_listed: int) -> Arrays:
    if is_flat(model):
        positions = _flat_positions(data.points.space, sample)
    else:
        # The even part ignores the labels, so a recut keeps the map and only adds to it.
        even, added = np.split(sample["coordinates"], [np.count_nonzero(sample["is_even"])])
        layout = data.remember("overview-layout", lambda: lay_out(even, data.seed))
        positions = np.concatenate([layout.positions, add_to_layout(layout, even, added, data.seed)])
    positions = positions.astype(np.float64)
    return {name: sample[name] for name in ("row", "cluster", "finest", "is_noise") if name in sample} | {
        "position": positions,
        "label": plot_data.label_places(positions, sample["cluster"], n_listed),
        "frame": np.array([plot_data.frame(axis) for axis in positions.T]),
    }


def _flat_positions(space: Space, sample: Arrays) -> Floats:
    values = space.to_input(sample["coordinates"])
    if space.metric == "haversine":
        return np.column_stack([plot_data.unwrapped(values[:, 1]), values[:, 0]])
    return values if values.shape[1] == 2 else np.column_stack([values, sample["row"]])


def _decision_graph(sample: Arrays, notable: Arrays, centers: RowIds, is_log: bool) -> Arrays:
    names = ("node", "row", "cluster", "density", "delta")
    top = plot_data.outstanding(
        notable["density"], notable["delta"], is_log, notable["row"], OUTSTANDING_NODES
    )
    top = np.concatenate([top, np.searchsorted(notable["node"], centers[:LISTED_CLUSTERS])])
    graph = {
        name: np.concatenate([sample[name][:DECISION_SAMPLE_NODES], notable[name][top]]) for name in names
    }
    graph = _rows_of(graph, np.unique(graph["row"], return_index=True)[1])
    graph["is_center"] = np.isin(graph.pop("node"), centers)
    return _rows_of(graph, np.flatnonzero(np.isfinite(graph["density"]) & np.isfinite(graph["delta"])))
