"""How every kernel is compiled: serial, without the GIL, once per machine and version of its source."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from peakscale.algorithms.numba_internals import NO_C_WRAPPER, NO_PYTHON_WRAPPER, cache_on_disk

Function = TypeVar("Function", bound=Callable[..., Any])

# Parsing every module would slow each start.
IMPORT = re.compile(r"(?:from|import) peakscale\.algorithms([\w.]*)(?: import (\([^)]*\)|.*))?")


@cache
def _source(path: Path) -> str:
    """Read once, on import: a process keeps running the code that it has loaded."""
    return path.read_text(encoding="utf-8")


@cache
def imported_files(path: Path) -> set[Path]:
    """The modules of this package that a file imports."""
    places = []
    for module, names in IMPORT.findall(_source(path)):
        place = Path(__file__).parent.joinpath(*module.split("."))
        places.append(place)
        if place.is_dir():
            places += [place / name for name in re.findall(r"\w+", names)]
    files = (place / "__init__.py" if place.is_dir() else place.with_suffix(".py") for place in places)
    return set(filter(Path.is_file, files))


@cache
def _stamp(path: Path) -> str:
    """numba watches only a kernel's own file, though its code holds callees and constants from others."""
    reached, waiting = {path}, [path]
    while waiting:
        found = imported_files(waiting.pop()) - reached
        reached |= found
        waiting += found
    return hashlib.sha256("\0".join(map(_source, sorted(reached))).encode()).hexdigest()


def _compiler(**options: Any) -> Callable[[Function], Function]:
    options.update(NO_C_WRAPPER, nogil=True, error_model="numpy")

    def compile_lazily(function: Function) -> Function:
        dispatcher: Any = numba.njit(**options)(function)
        if dispatcher is not function:  # NUMBA_DISABLE_JIT
            with suppress(OSError):  # Without its source, a kernel is compiled in each process.
                cache_on_disk(dispatcher, _stamp(Path(function.__code__.co_filename)))
        return cast(Function, dispatcher)

    return compile_lazily


kernel = _compiler()

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning. The last bits then
# depend on the CPU: for floats that decide a label, use `lanes`.
vector_kernel = _compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})

# For helpers that only other kernels call: leaving out the Python wrapper halves their compile time.
inner_kernel = _compiler(**NO_PYTHON_WRAPPER)
