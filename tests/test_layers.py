import ast
import subprocess
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
IO_AND_DASK = {"dask", "distributed", "pyarrow", "fsspec", "pandas"}
MOST_MODULES = 15
# Lowest first. A module's room is the longest of these that its path starts with, and rooms that share a
# line may not import each other.
ROOMS = [
    "algorithms/",
    "algorithms/tables/",
    "algorithms/geometry/",
    "algorithms/neighbors/",
    "algorithms/auto/ algorithms/peaks/ algorithms/fuzzy/ algorithms/summaries/",
    "pipeline/options.py",
    "pipeline/storage/",
    "pipeline/runtime/",
    "pipeline/sources/",
    "pipeline/stages/",
    "pipeline/methods/auto/",
    "pipeline/methods/evidence.py",
    "pipeline/methods/fuzzy/",
    "pipeline/methods/peaks/",
    "pipeline/methods/",
    "pipeline/results/",
    "pipeline/",
    "api/",
]
HEIGHTS = {room: height for height, line in enumerate(ROOMS) for room in line.split()}
SOURCES = [path for top in ("api", "pipeline", "algorithms") for path in sorted((ROOT / top).rglob("*.py"))]


def module_name(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["peakscale", *(part for part in parts if part not in ("api", "__init__"))])


MODULES = {module_name(path): path for path in SOURCES}


def room_of(path):
    return max((room for room in HEIGHTS if path.relative_to(ROOT).as_posix().startswith(room)), key=len)


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            for name in (f"{node.module}.{alias.name}" for alias in node.names):
                yield name if name in MODULES else node.module


def test_imports_go_downward():
    for path in SOURCES:
        here = room_of(path)
        for name in imports_of(path):
            if name in MODULES and (there := room_of(MODULES[name])) != here:
                assert HEIGHTS[there] < HEIGHTS[here], f"{path} imports {name}"


@pytest.mark.parametrize("room", ["algorithms/", "pipeline/methods/"])
def test_a_method_never_meets_dask_or_a_file(room):
    files = list((ROOT / room).rglob("*.py"))
    assert files
    for path in files:
        assert not {name.split(".")[0] for name in imports_of(path)} & IO_AND_DASK, path


def test_no_modules_import_each_other_in_a_circle():
    needs = {name: set(imports_of(path)) & set(MODULES) - {name} for name, path in MODULES.items()}
    assert set(TopologicalSorter(needs).static_order()) == set(MODULES)


def test_no_folder_is_crowded():
    assert max(Counter(path.parent for path in SOURCES).values()) <= MOST_MODULES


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
