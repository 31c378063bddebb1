import os
import subprocess

import pytest
from samples import blobs, write_table


@pytest.mark.skipif("PEAKSCALE_TEST_IMAGE" not in os.environ, reason="takes minutes: .ci/services runs it")
@pytest.mark.timeout(1800)
def test_the_image_s_steps_leave_nothing_to_compile(deploy, tmp_path):
    prefix = tmp_path / "opt"
    subprocess.run(["bash", deploy / "container/install.sh", deploy.parent, prefix], check=True)
    # An image's layers keep whole seconds only.
    subprocess.run(["tar", "--format=gnu", "-cf", "layer", "opt"], cwd=tmp_path, check=True)
    subprocess.run("rm -r opt && tar -xf layer && rm layer", shell=True, cwd=tmp_path, check=True)
    launcher = prefix / "bin/with-kernels"
    for level in subprocess.check_output([launcher, "--levels"], text=True).split():
        for n_rows, n_features in [(5000, 3), (60_000, 64)]:
            rows = write_table(tmp_path / "rows.parquet", blobs(n_rows, n_features)[0])
            command = [launcher, "peakscale", "fit", rows, "-o", tmp_path / "run", "--overwrite"]
            environment = {"PATH": f"{prefix}/bin:/usr/bin:/bin", "PEAKSCALE_CPU": level}
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0 and "Compiling" not in done.stderr, done.stderr
