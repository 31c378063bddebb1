import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import peakscale
from peakscale.algorithms.errors import InputError

PLOTS = ("map", "sizes", "decision_graph", "gamma", "tree", "convergence", "silhouette")
EXPECTED = {
    "PeakClustering": {"decision_graph", "tree"},
    "DPC": {"decision_graph", "gamma"},
    "ADPC": {"decision_graph", "gamma"},
    "DPCFCM": {"decision_graph", "gamma", "convergence"},
    "FuzzyCMeans": {"convergence"},
    "AMMFDSD": {"convergence", "silhouette"},
}


@pytest.fixture(scope="module")
def blobs():
    centers = np.repeat([[0, 0], [20, 0], [0, 20]], [150, 100, 50], axis=0)
    return centers + np.random.default_rng(0).normal(size=(300, 2))


def drawn(plot):
    ax = Figure().subplots()
    assert plot(ax) is ax
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", EXPECTED)
def test_each_method_draws_its_plots_and_refuses_the_others(estimator, blobs):
    plots = getattr(peakscale, estimator)().fit(blobs).plot
    for name in PLOTS:
        if name in EXPECTED[estimator] | {"map", "sizes"}:
            assert drawn(getattr(plots, name)).has_data()
        else:
            with pytest.raises(InputError, match=r"has no .* That plot is for"):
                getattr(plots, name)()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("estimator", EXPECTED)
def test_one_row_can_be_drawn(estimator):
    plots = getattr(peakscale, estimator)().fit(np.ones((1, 3))).plot
    for name in repr(plots).removeprefix("Plots: ").split(", "):
        assert np.isfinite(drawn(getattr(plots, name.removesuffix("()"))).axis()).all()


def test_the_marks_are_the_fits_values_also_after_saving(blobs, tmp_path):
    model = peakscale.PeakClustering(n_clusters=3).fit(blobs)
    for plots in (model.plot, model.save(tmp_path / "run").plot):
        assert [bar.get_height() for bar in drawn(plots.sizes).containers[0]] == [150, 100, 50]
        dots = np.concatenate([dots.get_offsets() for dots in drawn(plots.map).collections])
        np.testing.assert_allclose(np.sort(dots, axis=0), np.sort(blobs, axis=0), atol=1e-12)
        ringed = drawn(plots.decision_graph).collections[-1].get_offsets()
        assert set(ringed[:, 1]) == set(model.delta_[model.center_indices_])
        assert {"3 chosen", "0", "1", "2"} <= {text.get_text() for text in drawn(plots.tree).texts}


def test_dollar_signs_in_a_name_stay_text(blobs):
    name = r"$\notacommand$ in"
    model = peakscale.FuzzyCMeans(n_clusters=3).fit(pd.DataFrame(blobs, columns=[name, "y"]))
    assert drawn(model.plot.map).get_xlabel() == name


def test_without_axes_a_plot_makes_a_figure(blobs):
    matplotlib.use("agg")
    from matplotlib import pyplot

    ax = peakscale.FuzzyCMeans(n_clusters=3).fit(blobs).plot.sizes()
    assert pyplot.gca() is ax
    pyplot.close(ax.figure)
