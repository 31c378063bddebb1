import numpy as np
import pyarrow as pa
import pytest

from peakscale.pipeline.runtime import shuffle
from peakscale.pipeline.runtime.columns import Each, Spent, SpentAlone
from peakscale.pipeline.runtime.executor import ThreadExecutor
from peakscale.pipeline.runtime.job import Fused, Job, Outgoing
from peakscale.pipeline.storage.store import Store


def letters(sender, boxes):
    rng = np.random.default_rng(sender)
    count = int(rng.integers(40))
    return Outgoing(
        rng.integers(boxes, size=count), {"value": rng.random((count, 3)), "flag": rng.random(count) < 0.5}
    )


def read(received):
    assert sum(len(batch["value"]) for batch in received.batches()) == len(received)
    return received.read()


def long_array(number):
    return np.arange(5000) + number


@pytest.mark.parametrize("route", ["memory", "direct", "relayed", "small batches"])
def test_records_arrive_by_sender_and_in_order(route, tmp_path, monkeypatch):
    if route == "relayed":
        monkeypatch.setattr(shuffle, "DIRECT_PAIRS", 4)
    if route == "small batches":
        monkeypatch.setattr(shuffle, "BATCH_BYTES", 70)
    job = Job(ThreadExecutor(2), None if route == "memory" else Store.at(tmp_path))
    boxes = job.map(read, job.send(letters, Each(range(11)), 7, boxes=7)[1]).collect()
    sent = [letters(sender, 7) for sender in range(11)]
    for number, box in enumerate(boxes):
        for name in ("value", "flag"):
            np.testing.assert_array_equal(
                box[name], np.concatenate([s.fields[name][s.to == number] for s in sent])
            )
        assert box["sender"].tolist() == [i for i, s in enumerate(sent) for to in s.to if to == number]


@pytest.mark.parametrize("parts", [300, 1000, 4000])
def test_relays_keep_the_reads_below_the_square(parts):
    relays = shuffle.Relays.between(parts, parts)
    first_hop = len(np.unique(relays.divert(parts - 1, np.arange(parts))))
    assert parts * (first_hop + relays.stride) < 2.2 * parts**1.5
    assert relays.count < 1.1 * parts


def test_results_are_arrow_files_and_go_when_spent(tmp_path):
    job = Job(store=Store.at(tmp_path))
    first = job.map(long_array, Each(range(2)))
    files = sorted(tmp_path.glob("*.arrow"))
    assert pa.ipc.open_file(files[1]).read_all()["bytes"].to_numpy().tobytes() == long_array(1).tobytes()
    second = job.map(np.negative, first)
    del first
    assert job.map(np.sum, second).total() == -long_array(0).sum() - long_array(1).sum()
    assert not any(file.exists() for file in files)


def test_a_large_entry_goes_before_the_rest_of_its_dict(tmp_path):
    job = Job(store=Store.at(tmp_path))
    sizes = {"kept": 200_000, "dropped": 200_000, "small": 5000, "also small": 5000}
    column = job.map(lambda _: {name: np.ones(size) for name, size in sizes.items()}, Each(range(2)))
    kept, small = column["kept"], column["small"]
    assert len(list(tmp_path.glob("*.arrow"))) == 6
    del column
    assert job.map(np.dot, kept, kept).total() + job.map(np.sum, small).total() == 410_000
    assert len(list(tmp_path.glob("*.arrow"))) == 4


def test_spent_parts_go_within_the_step_and_a_rerun_has_the_rest(tmp_path):
    calls = []

    def flaky(values):
        calls.append(values[0])
        if calls == [0, -1, -2]:
            raise RuntimeError("lost")
        return values.sum()

    def run():
        job = Job(store=Store.at(tmp_path))
        arrays = job.map(long_array, Each(range(4)))
        return job.map(flaky, Spent(job.map(np.copy, Fused(np.negative, arrays)))).total()

    with pytest.raises(RuntimeError):
        run()
    assert len(list(tmp_path.glob("*copy*.arrow"))) == 2
    assert run() == -sum(long_array(number).sum() for number in range(4))
    assert not list(tmp_path.glob("*copy*.arrow"))


def test_a_rerun_repeats_only_what_was_missing(tmp_path):
    calls = []

    def flaky(number):
        calls.append(number)
        if calls == [0, 1, 2]:
            raise RuntimeError("lost")
        return long_array(number)

    with pytest.raises(RuntimeError):
        Job(store=Store.at(tmp_path)).map(flaky, Each(range(4)))
    column = Job(store=Store.at(tmp_path)).map(flaky, Each(range(4)))
    assert calls == [0, 1, 2, 2, 3]
    np.testing.assert_array_equal(
        column.gather(), np.concatenate([long_array(number) for number in range(4)])
    )


def spread_once(sender):
    return Outgoing(np.arange(800) // 100, np.arange(800.0) + sender, once=True)


def test_records_that_are_read_once_go_box_by_box_and_a_rerun_has_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(shuffle, "ONCE_BYTES", 1200)  # A box and a half.
    failing = {4}

    def add_up(received, box):
        if box in failing:
            raise ZeroDivisionError
        return received.read()["value"].sum()

    def run():
        job = Job(store=Store.at(tmp_path))
        return job.map(add_up, job.send(spread_once, Each(range(3)), boxes=8)[1], Each(range(8))).gather()

    with pytest.raises(ZeroDivisionError):
        run()
    assert len(list(tmp_path.glob("*outgoing*"))) == 3 * 4  # Of six each, those with any of boxes 4 to 7.
    failing.clear()
    np.testing.assert_array_equal(run(), 3 * np.arange(800).reshape(8, -1).sum(axis=1) + 300)
    assert not list(tmp_path.glob("*outgoing*"))


def two_results(length):
    return {"spent": np.arange(length), "kept": np.arange(2000)}


def test_a_result_that_is_spent_alone_takes_no_other_with_it(tmp_path):
    job = Job(store=Store.at(tmp_path))
    both = job.map(two_results, Each([2000, 200_000]))
    assert job.map(len, SpentAlone(both["spent"])).gather().tolist() == [2000, 200_000]
    assert max(file.stat().st_size for file in tmp_path.iterdir()) < 100_000
    np.testing.assert_array_equal(both["kept"].gather(), np.tile(np.arange(2000), 2))
