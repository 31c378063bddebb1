import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import blobs, dataset

from peakscale.algorithms.neighbors import cells, effort
from peakscale.pipeline.runtime.job import Job
from peakscale.pipeline.stages import graph as graph_stage
from peakscale.pipeline.stages.graph import build_graph, measure_recall
from peakscale.pipeline.stages.neighbor_lists import lists_by_row
from peakscale.pipeline.storage.store import Store


def graph_of(points, for_labels=False, **settings):
    data = dataset(points, **settings)
    graph = build_graph(data.job, data.points, 15, for_labels=for_labels)
    graph.recall = graph.recall or measure_recall(data.job, data.points, graph.distances)
    return graph, lists_by_row(data, graph, 15).gather()


def recall_by_row(points, indices, sample):
    points = points - points.mean(axis=0)
    table = (points * points).sum(axis=1) - 2 * points[sample] @ points.T
    table[np.arange(len(sample)), sample] = np.inf
    last = np.partition(table, 14, axis=1)[:, 14:15]
    return (np.take_along_axis(table, indices[sample], 1) <= last + 1e-6 * np.abs(last)).mean(axis=1)


@given(st.sampled_from([2, 20]), st.sampled_from([20, 400]), st.sampled_from([2, 5, 16]), st.integers(0, 99))
def test_exact_lists_ignore_the_sharding_even_among_ties(width, n_rows, n_shards, seed):
    rng = np.random.default_rng(seed)
    points = rng.permutation(np.unique(rng.integers(0, 2 + 60 // width, (n_rows, width)), axis=0)).astype(
        float
    )
    table = np.linalg.norm(points[:, None] - points, axis=2)
    np.fill_diagonal(table, np.inf)
    graph, lists = graph_of(points, shard_rows=-(-len(points) // n_shards))
    assert graph.recall == 1
    np.testing.assert_array_equal(lists["indices"], np.argsort(table, kind="stable")[:, :15])
    np.testing.assert_allclose(lists["distances"], np.sort(table)[:, :15], rtol=1e-6)


@pytest.mark.parametrize("n_shards", [1, 16])
def test_recall_is_high_and_is_reported_truly(n_shards):
    points, _ = blobs(32_000, 20, n_clusters=2)
    graph, lists = graph_of(points, shard_rows=len(points) // n_shards)
    recall = recall_by_row(points, lists["indices"], np.arange(0, len(points), 64)).mean()
    assert 0.95 < recall < 1
    assert graph.recall == pytest.approx(recall, abs=0.012)
    assert (np.diff(np.sort(lists["indices"]), axis=1) > 0).all()  # Not twice, though both sides found it.
    lengths = np.linalg.norm(points[lists["indices"]] - points[:, None], axis=2)
    np.testing.assert_allclose(lists["distances"], lengths, rtol=1e-4)


@pytest.mark.parametrize("n_shards", [1, 2, 16])
def test_recall_on_sentence_embeddings(shared_data, n_shards):
    column = pq.read_table(shared_data / "real" / "banking77.parquet", columns=["x"])["x"]
    points = np.unique(column.combine_chunks().flatten().to_numpy().reshape(len(column), -1), axis=0)
    _, lists = graph_of(points, shard_rows=-(-len(points) // n_shards))
    assert recall_by_row(points.astype(float), lists["indices"], np.arange(0, len(points), 20)).mean() > 0.955


def test_small_inputs_get_all_but_exact_lists():
    points, _ = blobs(12_500, 24, n_clusters=2)
    _, lists = graph_of(points, for_labels=True)
    assert recall_by_row(points, lists["indices"], np.arange(0, len(points), 25)).mean() > 0.998


@pytest.mark.parametrize("n_shards", [8, 32])
def test_rows_sent_across_borders_for_labels_do_not_grow_with_the_shards(n_shards, monkeypatch):
    sent, meet = [], cells.Meeting.meet
    monkeypatch.setattr(cells.Meeting, "meet", lambda *given: sent.append(len(given[1])) or meet(*given))
    monkeypatch.setattr(effort, "SMALL_ROWS", 0)
    monkeypatch.setattr(effort, "MEDIUM_ROWS", 0)
    points, _ = blobs(10_000, 40, n_clusters=1)
    graph, _ = graph_of(points, for_labels=True, shard_rows=-(-len(points) // n_shards))
    assert len(points) < sum(sent) <= effort.FOR_LABELS.shards * len(points)
    assert graph.recall > 0.5


@pytest.mark.parametrize("wild", [-9999, 1e12, np.finfo(np.float32).min])
def test_wild_cells_leave_the_recall_of_other_rows(wild):
    points = blobs(26_000, 32, n_clusters=12)[0].astype(np.float32)
    spoiled = points.copy()
    spoiled[-8:-4, 5], spoiled[-4:] = wild, 1e5 * points[-4:]
    _, lists = graph_of(spoiled)
    tame, indices = points[:-8].astype(float), lists["indices"][:-8]
    assert indices.max() < len(tame)
    assert recall_by_row(tame, indices, np.arange(0, len(tame), 64)).mean() > 0.96


def test_pynndescent_lists_are_repaired_across_shards():
    points, _ = blobs(9000, 20, n_clusters=1)
    _, lists = graph_of(points, shard_rows=4500, engine="nndescent")
    assert recall_by_row(points, lists["indices"], np.arange(0, len(points), 20)).mean() > 0.95
    assert (np.diff(lists["distances"]) >= 0).all()


@pytest.mark.parametrize("engine", ["kdtree", "cells"])
def test_queries_in_waves_give_the_same_lists_and_hold_less_disk(engine, tmp_path, monkeypatch):
    points, _ = blobs(9000, 24, n_clusters=1)
    found, held, answer = [], [], graph_stage._answer
    for wave_bytes in (1 << 30, 0):
        folder, sizes = tmp_path / str(wave_bytes), []
        folder.mkdir()

        def watched(*given, folder=folder, sizes=sizes):
            sizes.append(sum(file.stat().st_size for file in folder.glob("*-ask-*.arrow")))
            return answer(*given)

        monkeypatch.setattr(graph_stage, "WAVE_BYTES", wave_bytes)
        monkeypatch.setattr(graph_stage, "_answer", watched)
        job = Job(store=Store.at(folder))
        found.append(graph_of(points, job=job, engine=engine, shard_rows=1000)[1])
        held.append(max(sizes))
    np.testing.assert_equal(*found)
    assert held[1] < held[0] / 4
