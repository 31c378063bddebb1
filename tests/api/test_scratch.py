import gc
import signal
import sys

import dask.array as da
import dask.dataframe as dd
import pandas as pd
import psutil
import pytest
from samples import blobs
from troubles import running, wait_for

from peakscale import PeakClustering

FITTED = """
import os, sys, time
import dask.array as da, numpy as np, peakscale
rows = da.from_array(np.random.default_rng(0).normal(size=(500, 2)), 250)
model = peakscale.PeakClustering(scratch=".").fit(rows)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_child_leaves_its_parent_s_scratch(tmp_path):
    script = f"""{FITTED}
if os.fork() == 0:
    sys.exit()
os.wait()
print(len(os.listdir()), len(model.predict(rows).compute()))"""
    with running([sys.executable, "-c", script], cwd=tmp_path) as process:
        assert process.communicate()[0].endswith("1 500\n")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_scratch_goes_when_a_signal_ends_its_process(tmp_path, number):
    script = f"{FITTED}print('fitted', flush=True); time.sleep(600)"
    with running([sys.executable, "-c", script], cwd=tmp_path) as process:
        assert "fitted\n" in process.stdout
        assert list(tmp_path.glob("*/*"))
        for child in psutil.Process(process.pid).children():
            child.terminate()  # As SLURM does to every process of a job.
        process.send_signal(number)
        assert process.wait() == -number
    wait_for(lambda: not list(tmp_path.iterdir()), 60)


@pytest.mark.parametrize("lazy", [da.from_array, lambda rows: dd.from_pandas(pd.DataFrame(rows), 2)])
def test_a_lazy_result_keeps_the_scratch_for_as_long_as_it_lives(tmp_path, lazy):
    labels = PeakClustering(scratch=str(tmp_path)).fit(lazy(blobs(6000, 2)[0])).labels_
    gc.collect()
    assert list(tmp_path.iterdir()) and len(labels.compute()) == 6000
    del labels
    gc.collect()
    assert not list(tmp_path.iterdir())
