"""The demo's data: shapes that no round cluster fits, in a little noise."""

import numpy as np

from peakscale.algorithms.arrays import Floats, Ints


def draw_shapes(n_rows: int, seed: int) -> tuple[Floats, Ints]:
    """Points in the plane, and each one's shape; -1 is background noise."""
    rng = np.random.default_rng(seed)
    shapes = rng.choice(np.arange(-1, 7), n_rows, p=[0.02, 0.2, 0.08, 0.16, 0.16, 0.2, 0.14, 0.04])
    along = rng.random(n_rows)
    circle, arch = np.exp(2j * np.pi * along), np.exp(1j * np.pi * along)
    steps = np.linspace(0, 1, 1000)
    wave = 0.3 + 7 * steps + 1j * (1.6 + 0.8 * np.sin(10 * steps))
    walked = np.cumsum(np.abs(np.diff(wave, prepend=wave[0])))  # So that it is equally dense all along.
    courses = [
        (2.2 * circle + (2.5 + 6.5j), 0.13),
        (2.5 + 6.5j, 0.35),
        (2 * arch + (8.2 + 6.3j), 0.13),
        (-2 * arch + (10.2 + 7.2j), 0.13),
        (np.interp(along * walked[-1], walked, wave), 0.14),
        (10 + 2j, 0.55),
        (12.6 + 3.4j, 0.15),
    ]
    points = 14 * rng.random(n_rows) - 0.5 + 1j * (10 * rng.random(n_rows) - 0.5)
    jitter = rng.standard_normal(n_rows) + 1j * rng.standard_normal(n_rows)
    for shape, (course, width) in enumerate(courses):
        points = np.where(shapes == shape, course + width * jitter, points)
    return np.column_stack([points.real, points.imag]), shapes
