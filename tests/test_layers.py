import ast
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
IO_AND_DASK = {"dask", "distributed", "pyarrow", "fsspec", "pandas"}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield node.module


@pytest.mark.parametrize(
    ("layer", "allowed", "banned"),
    [
        ("algorithms", ("peakscale.algorithms",), IO_AND_DASK),
        ("pipeline", ("peakscale.algorithms", "peakscale.pipeline"), set()),
    ],
)
def test_imports_go_downward(layer, allowed, banned):
    files = list((ROOT / layer).rglob("*.py"))
    assert files
    for path in files:
        for name in imports_of(path):
            assert name.split(".")[0] not in banned, f"{path} imports {name}"
            assert not name.startswith("peakscale") or name.startswith(allowed), f"{path} imports {name}"


def test_every_package_is_listed_for_the_wheel():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [
        init.parent for top in ("api", "pipeline", "algorithms") for init in (ROOT / top).rglob("__init__.py")
    ]
    names = {
        ".".join(("peakscale", *folder.relative_to(ROOT).parts)).replace(".api", "") for folder in folders
    }
    assert names == set(listed)


def modules_after(code, folder):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True, cwd=folder
    )
    return set(done.stdout.split())


def test_help_loads_no_heavy_library(tmp_path):
    assert not modules_after("import peakscale.cli", tmp_path) & {"numpy", "numba", *IO_AND_DASK}


def test_a_small_job_loads_only_what_it_uses(tmp_path):
    loaded = modules_after("from peakscale.cli.demo import run_demo; run_demo('run', 2000)", tmp_path)
    assert "numba" in loaded
    assert not loaded & {"pynndescent", "sklearn", "pandas", "distributed", "matplotlib"}
