"""These run real kernels, so that they fail if numba changes what the kernels rely on."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numba import types

from peakscale.algorithms import kernel as kernel_module
from peakscale.algorithms import numba_internals
from peakscale.algorithms.kernel import imported_files, inner_kernel, kernel
from peakscale.algorithms.lanes import intrinsic

ROOT = Path(__file__).resolve().parents[2]
ALGORITHMS = Path(kernel_module.__file__).parent
MODULES = {
    "constants": "STEP = 1",
    "unrelated": "VALUE = 1",
    "callee": """
from peakscale.algorithms.constants import STEP
from peakscale.algorithms.kernel import kernel

@kernel
def step():
    return STEP
""",
    "caller": """
from peakscale.algorithms import (
    callee,
)
from peakscale.algorithms.kernel import kernel

@kernel
def twice():
    return 2 * callee.step()
""",
}
CALL = """
from peakscale.algorithms.caller import twice
print(twice(), "cached" if twice.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    """A small peakscale, whose source a test can edit."""
    folder = tmp_path / "peakscale" / "algorithms"
    folder.mkdir(parents=True)
    (folder.parent / "__init__.py").touch()
    for name in ("__init__", "kernel", "numba_internals"):
        shutil.copy(ALGORITHMS / f"{name}.py", folder)
    for name, source in MODULES.items():
        (folder / f"{name}.py").write_text(source)
    return folder


def start(package, script=CALL):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parents[1] / "cache")}
    command = [sys.executable, "-B", "-c", script]
    return subprocess.Popen(
        command, cwd=package.parents[1], env=environment, stdout=subprocess.PIPE, text=True
    )


def said(process):
    return process.communicate()[0].strip()


def test_code_is_compiled_once_and_again_only_when_a_source_that_it_imports_changes(package):
    together = [start(package), start(package)]
    assert sorted(map(said, together)) == ["2 cached", "2 compiled"]
    assert list(package.parents[1].glob("cache/*/*.nbi"))
    (package / "unrelated.py").write_text("VALUE = 2")
    assert said(start(package)) == "2 cached"
    (package / "constants.py").write_text("STEP = 5")
    assert said(start(package)) == "10 compiled"


def test_a_process_from_before_an_upgrade_does_not_cache_its_code_as_the_new(package):
    upgrade = f"open({str(package / 'constants.py')!r}, 'w').write('STEP = 5')"
    assert said(start(package, f"import peakscale.algorithms.caller; {upgrade}{CALL}")) == "2 compiled"
    assert said(start(package)) == "10 compiled"


def test_every_import_within_the_algorithms_is_followed():
    for path in ALGORITHMS.rglob("*.py"):
        names = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        places = [ALGORITHMS.joinpath(*name.split(".")[2:]) for name in names if name.startswith("peakscale")]
        files = {file for place in places for file in (place / "__init__.py", place.with_suffix(".py"))}
        assert set(filter(Path.is_file, files)) <= imported_files(path), path


def test_intrinsics_can_loop_over_an_array_and_see_the_cpu():
    seen = []

    @intrinsic
    def add_up(typing, values):
        def emit(context, builder, signature, args):
            seen.extend(numba_internals.cpu_features(context))
            array = numba_internals.array_fields(context, builder, values, args[0])
            length = builder.extract_value(array.shape, 0)
            total = numba_internals.stack_variable(builder, length.type(0))
            with numba_internals.for_range(builder, length) as loop:
                value = builder.load(builder.gep(array.data, [loop.index]))
                builder.store(builder.add(builder.load(total), value), total)
            return builder.load(total)

        return types.int64(values), emit

    scope = {"add_up": add_up}
    exec("def inner(values): return add_up(values)\ndef outer(values): return inner(values)", scope)
    scope["inner"] = inner_kernel(scope["inner"])  # With no source file, these are never cached.
    assert kernel(scope["outer"])(np.arange(5)) == 10
    assert seen and all(re.fullmatch(r"([+-][\w.-]+)?", feature) for feature in seen)
    (code,) = scope["inner"].inspect_llvm().values()
    assert "cpython" not in code and "cfunc" not in code


def test_no_other_file_reaches_into_numba():
    private = re.compile(r"numba\.core|\.codegen\(|\.make_array\(|no_c\w+_wrapper")
    files = [path for top in ("api", "pipeline", "algorithms") for path in (ROOT / top).rglob("*.py")]
    assert [path.name for path in files if private.search(path.read_text())] == ["numba_internals.py"]
