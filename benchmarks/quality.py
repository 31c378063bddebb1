"""The default method's noise, invariance, counts and ingredients. Its main scores are in suite.py.

    uv run python benchmarks/quality.py [--data DIR] [--sizes 10000,1000000] [SECTION ...]

The score is the adjusted Rand index (ARI) against the best-matching reference labelling, over the rows that
it does not call noise.
"""

import argparse
import warnings
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.parquet as pq
from sklearn.cluster import HDBSCAN
from sklearn.metrics import adjusted_rand_score, f1_score, roc_auc_score
from sklearn.preprocessing import scale

from peakscale import PeakClustering
from peakscale.algorithms.auto import basins, cluster_tree, levels, merging, patches
from peakscale.algorithms.geometry.demo_shapes import draw_shapes
from peakscale.pipeline.methods.auto import labels as auto_labels

REAL = ["optdigits", "banking77", "fashion_mnist", "pendigits"]
GRIDS = ["shuttle", "skin"]
SEED = 2027  # Not one that any default was tuned on.


@cache
def load(path):
    table = pq.read_table(path)
    names = table.column_names
    if "x" in names:
        points = table["x"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
    else:
        points = np.column_stack([table[name].to_numpy() for name in names if name.startswith("x")])
    return points, [table[name].to_numpy() for name in names if name.startswith("label")]


def ari(truth, labels):
    return adjusted_rand_score(truth[truth >= 0], labels[truth >= 0])


def score(path):
    """ARI with no count given, ARI when told it, and the count found."""
    truths, model = load(path)[1], PeakClustering().fit(features(path))
    told = [ari(truth, model.recut(n_clusters=len(set(truth) - {-1})).labels_) for truth in truths]
    return max(ari(truth, model.labels_) for truth in truths), max(told), model.n_clusters_


def battery_paths(data):
    return sorted((data / "battery").glob("*.parquet"))


def real_paths(data, names=REAL):
    return [data / "real" / f"{name}.parquet" for name in names]


def suite_paths(data):
    return sorted([*(data / "suite").glob("*.parquet"), *real_paths(data)], key=lambda path: path.stem)


def features(path):
    points = load(path)[0]
    return scale(points) if path.stem.startswith("table_") else points


def row(*cells):
    print("|", " | ".join(f"{c:.3f}" if isinstance(c, float) else str(c) for c in cells), "|", flush=True)


def head(*names):
    print()
    row(*names)
    print("|---" * len(names) + "|")


def rounded_sets(args):
    head("Data", "Finds the count", "Told the count", "Clusters found")
    for path in real_paths(args.data, GRIDS):
        row(path.stem, *score(path))


def noise(args):
    head("F1 of the noise flag", "is_noise", "HDBSCAN", "HDBSCAN, min_cluster_size 15")
    scores = []
    for path in battery_paths(args.data):
        points, (truth, *_) = load(path)
        if (truth < 0).any():
            flags = [PeakClustering().fit(points).is_noise_]
            flags += [HDBSCAN(size).fit_predict(points) < 0 for size in (5, 15)]
            scores.append([f1_score(truth < 0, flagged) for flagged in flags])
            row(path.stem, *scores[-1])
    row("mean", *np.mean(scores, axis=0))


def strength(args):
    """A row is misplaced if most of its cluster has another label. Sets need ten such rows."""
    head("Strength as a sign of misplaced rows", "Sets", "Mean area under the ROC curve")
    for name, paths in [("battery", battery_paths(args.data)), ("real", real_paths(args.data))]:
        areas = []
        for path in paths:
            points, (truth, *_) = load(path)
            model, known = PeakClustering().fit(points), truth >= 0
            table = np.zeros((model.n_clusters_, truth.max() + 1))
            np.add.at(table, (model.labels_[known], truth[known]), 1)
            right = table.argmax(axis=1)[model.labels_[known]] == truth[known]
            if (~right).sum() >= 10:
                areas.append(roc_auc_score(right, model.strength_[known]))
        row(name, len(areas), np.mean(areas))


def invariance(args):
    """Each change gives the new rows, and where the old ones are among them."""
    rng = np.random.default_rng(SEED)

    def shuffled(points):
        order = rng.permutation(len(points))
        return points[order], np.argsort(order)

    def rotated(points):
        return points @ np.linalg.qr(rng.standard_normal((points.shape[1],) * 2))[0], slice(None)

    def with_noise(points):
        background = rng.uniform(points.min(axis=0), points.max(axis=0), (len(points) // 20, points.shape[1]))
        return np.concatenate([points, background]), slice(len(points))

    changes = {
        "scaled by 1e-6": lambda points: (points * 1e-6, slice(None)),
        "shifted by 100 ranges": lambda points: (points + 100 * np.ptp(points), slice(None)),
        "rotated": rotated,
        "shuffled": shuffled,
        "5% background noise": with_noise,
    }
    sets = [load(path)[0].astype(np.float64) for path in battery_paths(args.data)]
    before = [PeakClustering().fit_predict(points) for points in sets]
    head("Change to the battery", "Mean ARI with the labels before", "Sets at 0.95 or more")
    for name, change in changes.items():
        scores = []
        for points, labels in zip(sets, before, strict=True):
            changed, old = change(points)
            scores.append(adjusted_rand_score(labels, PeakClustering().fit_predict(changed)[old]))
        row(name, np.mean(scores), f"{np.sum(np.array(scores) >= 0.95)} of {len(scores)}")


def gaussians(centers, spreads=1.0, shares=None):
    centers = np.array(centers, float)

    def draw(n_rows, rng):
        labels = rng.choice(len(centers), n_rows, p=shares and np.divide(shares, sum(shares)))
        offsets = rng.standard_normal((n_rows, centers.shape[1]))
        return centers[labels] + offsets * np.broadcast_to(spreads, len(centers))[labels, None], labels

    return draw


def box(width):
    return lambda n_rows, rng: (rng.random((n_rows, width)), np.zeros(n_rows, int))


def grid(side, step):
    return [(step * i, step * j) for i in range(side) for j in range(side)]


def rounded(draw, steps_per_unit):
    def draw_rounded(n_rows, rng):
        points, labels = draw(n_rows, rng)
        return np.round(points * steps_per_unit), labels

    return draw_rounded


def report(name, draw, sizes):
    entries = []
    for n_rows in sizes:
        points, truth = draw(n_rows, np.random.default_rng(SEED))
        model = PeakClustering().fit(points)
        entries.append(f"{model.n_clusters_} ({ari(truth, model.labels_):.3f})")
    row(name, len(set(truth) - {-1}), *entries)


def counts(args):
    head("Generated", "Clusters", "Found (ARI)")
    for width in (2, 16, 128):
        report(f"a Gaussian, {width}-d", gaussians(np.zeros((1, width))), [20_000])
        report(f"a uniform box, {width}-d", box(width), [20_000])
    report("separate Gaussians, 2-d", gaussians(grid(32, 10)[:1000]), [100_000])
    centers = 4 * np.random.default_rng(SEED).standard_normal((1000, 32))
    report("separate Gaussians, 32-d", gaussians(centers), [50_000])
    report("a Gaussian, rounded to integers", rounded(gaussians([(0, 0, 0)]), 4), [200_000])
    report("Gaussians, rounded to integers", rounded(gaussians(grid(2, 6)), 3), [200_000])


def drift(args):
    head("Found (ARI), by rows", "Clusters", *(f"{size:,}" for size in args.sizes))
    for name, draw in {
        "Gaussians 4 deviations apart": gaussians(grid(3, 4)),
        "sizes 100 : 10 : 1": gaussians([(0, 0), (8, 0), (0, 8)], shares=[100, 10, 1]),
        "densities 1 : 100 : 4": gaussians([(0, 0), (5, 0), (0, 7)], spreads=[1, 0.1, 0.5]),
        "sizes 100 : 100 : 1": gaussians([(0, 0), (8, 0), (0, 8)], shares=[100, 100, 1]),
        "far pairs, each 4 deviations apart": gaussians([(x + s, y) for x, y in grid(2, 40) for s in (0, 4)]),
        "a line": box(1),
        "a Gaussian": gaussians([(0, 0)]),
        "a uniform box": box(2),
        "the demo's shapes": lambda n_rows, rng: draw_shapes(n_rows, SEED),
    }.items():
        report(name, draw, args.sizes)


def weigh_by_length_alone(lists, distances, spacing, marks, affinities):
    own, k = affinities.shape
    affinities[:] = np.exp(-(distances[:, :k] ** 2) / (spacing[:own, None] * spacing[lists[:own]])) / 2


def ablation(args):
    """Each ingredient is taken out with the other constants left as they are."""

    def without(**constants):
        return [mock.patch.object(merging, "RULE", merging.RULE._replace(**constants))]

    variants = {
        "nothing": [],
        "the neck": without(neck_margin=1e3),
        "the valley": without(valley_margin=1e3),
        "the margin for few dimensions": without(flat_margin=0.0),
        "the allowance for chance": without(chance=0.0),
        "the penalty on few rows": without(few_rows=0.0),
        "the penalty on crowding": without(crowding=0.0),
        "the stronger side": without(lift=0.0),
        "lifetimes (a depth over 0 stands)": [
            mock.patch.object(cluster_tree, "standing_splits", lambda merges, sizes: merges.depth > 0)
        ],
        "the second try of doubtful splits": [
            mock.patch.object(cluster_tree, name, lambda parent, children, depth, stands, positions: stands)
            for name in ("with_dips", "without_slices")
        ],
        "the choice among cuts": [mock.patch.object(levels, "choose_count", lambda judge, lasting: lasting)],
        "mending": [mock.patch.object(patches, "ROUNDS", 0)],
        "the vote": [mock.patch.object(auto_labels, "VOTES", 0)],
        "density in the flux": without(flux_power=0.0),
        "shared neighbours in the affinity": [
            mock.patch.object(basins, "weigh_links", weigh_by_length_alone)
        ],
    }
    head("Without", "Suite", "Battery")
    for name, changes in variants.items():
        with ExitStack() as patched:
            for patch in changes:
                patched.enter_context(patch)
            parts = [suite_paths(args.data), battery_paths(args.data)]
            means = [np.mean([score(path)[:2] for path in part], axis=0) for part in parts]
        row(name, *(f"{found:.3f} / {told:.3f}" for found, told in means))


SECTIONS = {run.__name__: run for run in (rounded_sets, noise, strength, invariance, counts, drift, ablation)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    parser.add_argument("--sizes", type=lambda text: list(map(int, text.split(","))), default="10000,1000000")
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()}")
    if set(args.sections or SECTIONS) - {"counts", "drift"} and not battery_paths(args.data):
        parser.error(f"{args.data} holds no battery/*.parquet: see docs/data.md")
    warnings.simplefilter("ignore", FutureWarning)
    for name in args.sections or SECTIONS:
        SECTIONS[name](args)


if __name__ == "__main__":
    main()
