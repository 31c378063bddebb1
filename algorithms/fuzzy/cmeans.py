"""Fuzzy c-means, a tile of rows at a time, so that no matrix of rows by clusters is held.

With q = (least squared distance) / (squared distance) and t = q^(1 / (m - 1)), a membership is t / sum(t),
and its m-th power is t q / sum(t)^m. That takes one power per pair, and nothing can overflow.
All arithmetic is float64. m = 1 gives hard k-means.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints
from peakscale.algorithms.fuzzy.powers import raise_to
from peakscale.algorithms.kernel import inner_kernel, kernel
from peakscale.algorithms.lanes import (
    LANES,
    aligned,
    convert,
    load,
    load_first,
    multiply_add,
    prefetch,
    read_only,
    splat,
    store,
    total,
)

TILE = 64
GROUP = 4  # Centres that share each load.
RANKS = 3
TINY = 1e-280  # Added to squared distances, it gives a row on a centre wholly to that centre.
NEGLIGIBLE = 1e-100  # A smaller share counts as zero, since subnormal numbers are slow.
ROUNDING = 1e-13  # A centre that moves by less than this share of its length has stopped.

# Flat, by centre and then by row of the tile: squared distances, q and t. By row: least square and sum(t).
Work = tuple[Floats, Floats, Floats, Floats, Floats]


class CenterSums(NamedTuple):
    """One iteration's sums, which add across shards."""

    pulled: Floats  # Per centre: the sum of w u^m x.
    masses: Floats  # Per centre: the sum of w u^m.
    objective: float


class Ranked(NamedTuple):
    """How each point stands to the centres."""

    clusters: Ints  # By rank, and then by point: its three nearest, or -1 if there are fewer.
    memberships: Floats  # Of those.
    distance: Floats  # To the nearest.
    crispness: Floats  # The sum of its squared memberships.
    matrix: Floats  # All its memberships, if they were asked for.


@inner_kernel
def _transpose(points: Floats, start: int, columns: Floats) -> None:
    """A short last tile keeps stale rows, whose results are not used."""
    tile = points[start : start + TILE]
    whole = len(tile) - len(tile) % 8
    for first in range(0, whole, 8):
        for column in range(tile.shape[1]):
            for row in range(8):  # A fixed count is unrolled, and fills a cache line at a time.
                columns[column, np.uint64(first + row)] = tile[np.uint64(first + row), column]
    for row in range(whole, len(tile)):
        for column in range(tile.shape[1]):
            columns[column, row] = tile[row, column]


@inner_kernel
def _measure(columns: Floats, centers: Floats, squares: Floats) -> None:
    last = len(centers) - 1
    for first in range(0, len(centers), GROUP):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for row in range(0, TILE, LANES):
            a = b = c = d = splat(TINY)
            for column in range(len(columns)):
                values = load(columns, column * TILE + row)
                step = values - centers[first, column]
                a = multiply_add(step, step, a)
                step = values - centers[second, column]
                b = multiply_add(step, step, b)
                step = values - centers[third, column]
                c = multiply_add(step, step, c)
                step = values - centers[fourth, column]
                d = multiply_add(step, step, d)
            store(squares, first * TILE + row, a)
            store(squares, second * TILE + row, b)
            store(squares, third * TILE + row, c)
            store(squares, fourth * TILE + row, d)


@inner_kernel
def _share(m: float, work: Work) -> None:
    squares, ratios, shares, least, totals = work
    floor = max(NEGLIGIBLE ** (m - 1), 1e-200)
    for row in range(TILE):
        least[row], totals[row] = np.inf, 0.0
    for start in range(0, len(squares), TILE):
        own = squares[start : start + TILE]
        for row in range(TILE):
            least[row] = own[row] if own[row] < least[row] else least[row]
    for start in range(0, len(squares), TILE):
        own, out = squares[start : start + TILE], ratios[start : start + TILE]
        for row in range(TILE):
            ratio = least[row] / own[row]
            out[row] = ratio if ratio >= floor else 0.0
    raise_to(ratios, 1 / (m - 1) if m > 1 else 1.0, shares)
    for start in range(0, len(squares), TILE):
        for row in range(0, TILE, LANES):
            store(totals, row, load(totals, row) + load(shares, start + row))


@inner_kernel
def _pull(rows: Floats, count: int, pulls: Floats, sums: Floats) -> None:
    """Add the first `count` rows to each centre's sum, weighted by its pulls."""
    width, last = rows.shape[1], len(sums) - 1
    for first in range(0, len(sums), GROUP):
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for column in range(0, width, LANES):
            a, b = load(sums, first * width + column), load(sums, second * width + column)
            c, d = load(sums, third * width + column), load(sums, fourth * width + column)
            for row in range(count):
                values = load(rows, row * width + column)
                a = multiply_add(values, pulls[first, row], a)
                b = multiply_add(values, pulls[second, row], b)
                c = multiply_add(values, pulls[third, row], c)
                d = multiply_add(values, pulls[fourth, row], d)
            store(sums, first * width + column, a)
            store(sums, second * width + column, b)
            store(sums, third * width + column, c)
            store(sums, fourth * width + column, d)


@kernel
def _sweep(
    points: Floats,
    weights: Floats,
    centers: Floats,
    m: float,
    work: Work,
    buffers: tuple[Floats, Floats, Floats, Floats],
    sums: Floats,
    masses: Floats,
) -> float:
    squares, ratios, shares, least, totals = work
    columns, rows, pulls, factors = buffers
    width = points.shape[1]
    objective = splat(0.0)
    for start in range(0, len(points), TILE):
        count = min(TILE, len(points) - start)
        for row in range(count):
            for column in range(0, width, LANES):
                prefetch(points, (start + row + TILE) * width + column)
                values = load_first(points, (start + row) * width + column, width - column)
                store(rows, row * rows.shape[1] + column, convert(values, np.float64))
        _transpose(points, start, columns)
        _measure(columns, centers, squares)
        _share(m, work)
        raise_to(totals, -m, factors)
        for row in range(0, TILE, LANES):
            factor = load(factors, row) * load_first(weights, start + row, count - row)
            store(factors, row, factor)
            objective = multiply_add(factor * load(totals, row), load(least, row), objective)
        for center in range(len(centers)):
            mass = splat(0.0)
            for row in range(0, TILE, LANES):
                place = center * TILE + row
                pull = load(shares, place) * load(ratios, place) * load(factors, row)
                store(pulls, place, pull)
                mass = mass + pull
            masses[center] += total(mass)
        _pull(rows, count, pulls, sums)
    return total(objective)


@kernel
def _rank(
    points: Floats,
    centers: Floats,
    m: float,
    work: Work,
    columns: Floats,
    ranked: Ranked,
) -> None:
    clusters, memberships, matrix = ranked.clusters, ranked.memberships, ranked.matrix
    squares, _, shares, least, totals = work
    for start in range(0, len(points), TILE):
        _transpose(points, start, columns)
        _measure(columns, centers, squares)
        _share(m, work)
        for row in range(min(TILE, len(points) - start)):
            best = second = third = -1
            near = middle = far = np.inf
            crispness = 0.0
            for center in range(len(centers)):
                square, share = squares[center * TILE + row], shares[center * TILE + row]
                crispness += share * share
                if square < far:
                    third, far = center, square
                    if square < middle:
                        third, far, second, middle = second, middle, center, square
                        if square < near:
                            second, middle, best, near = best, near, center, square
            for rank, center in enumerate((best, second, third)):
                clusters[rank, start + row] = center
                if center >= 0:
                    memberships[rank, start + row] = shares[center * TILE + row] / totals[row]
            ranked.distance[start + row] = np.sqrt(least[row] - TINY)
            ranked.crispness[start + row] = crispness / (totals[row] * totals[row])
            for center in range(matrix.shape[1]):
                matrix[start + row, center] = shares[center * TILE + row] / totals[row]


def _work(n_centers: int) -> Work:
    squares, ratios, shares = aligned((3, n_centers * TILE), np.float64)
    least, totals = aligned((2, TILE), np.float64)
    return squares, ratios, shares, least, totals


def center_sums(points: Floats, weights: Floats, centers: Floats, m: float) -> CenterSums:
    n_centers, width = centers.shape
    padded = -(-width // LANES) * LANES
    shapes = (width, TILE), (TILE, padded), (n_centers, TILE), (TILE,), (n_centers, padded)
    columns, rows, pulls, factors, sums = (aligned(shape, np.float64) for shape in shapes)
    masses = np.zeros(n_centers)
    given = read_only(points), read_only(weights, np.float64), read_only(centers, np.float64), float(m)
    objective = _sweep(*given, _work(n_centers), (columns, rows, pulls, factors), sums, masses)
    return CenterSums(sums[:, :width].copy(), masses, objective)


def converge(
    sums_at: Callable[[Floats], CenterSums], centers: Floats, max_iter: int, tol: float
) -> tuple[Floats, Floats, bool]:
    """Iterate until no centre moves by more than `tol` times the rows' typical distance from their centres.

    Returns the centres, the objective before each iteration, and whether they settled.
    """
    objectives: list[float] = []
    settled = False
    while len(objectives) < max_iter and not settled:
        sums = sums_at(centers)
        masses, objective = sums.masses[:, None], sums.objective
        moved = np.divide(sums.pulled, masses, out=centers.astype(np.float64), where=masses > 0)
        allowed = tol * np.sqrt(objective / masses.sum()) + min(tol, ROUNDING) * _lengths(moved)
        settled = bool(np.all(_lengths(moved - centers) <= allowed))
        centers = moved
        objectives.append(objective)
    return centers, np.array(objectives), settled


def _lengths(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def rank_centers(points: Floats, centers: Floats, m: float, with_matrix: bool = False) -> Ranked:
    """The order of the centres does not decide ties."""
    order = np.lexsort(centers.T).astype(np.int32)
    ranked = Ranked(
        clusters=np.empty((RANKS, len(points)), np.int32),
        memberships=np.zeros((RANKS, len(points)), np.float32),
        distance=np.empty(len(points)),
        crispness=np.empty(len(points)),
        matrix=np.empty((len(points), len(centers) * with_matrix)),
    )
    given = read_only(points), read_only(centers[order], np.float64), float(m)
    columns = aligned((points.shape[1], TILE), np.float64)
    _rank(*given, _work(len(centers)), columns, ranked)
    matrix = np.take(ranked.matrix, np.argsort(order), axis=1) if with_matrix else ranked.matrix
    return ranked._replace(clusters=np.append(order, np.int32(-1))[ranked.clusters], matrix=matrix)


@kernel
def _gaps(centers: Floats, squares: Floats) -> None:
    for one in range(len(centers)):
        for other in range(one):
            square = 0.0
            for column in range(centers.shape[1]):
                square += (centers[one, column] - centers[other, column]) ** 2
            squares[one], squares[other] = min(squares[one], square), min(squares[other], square)


def center_gaps(centers: Floats) -> Floats:
    """Each centre's distance to the nearest other; infinite if there is none."""
    squares = np.full(len(centers), np.inf)
    _gaps(read_only(centers, np.float64), squares)
    return np.sqrt(squares)
