"""All that is used of numba beyond its documented interface. Its test fails when numba changes any of it."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

from numba.core import cgutils
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock

NO_C_WRAPPER = {"no_cfunc_wrapper": True}
NO_PYTHON_WRAPPER = {"no_cpython_wrapper": True}

declare_function = cgutils.get_or_insert_function
for_range = cgutils.for_range
stack_variable = cgutils.alloca_once_value

_compiling: list[ExitStack] = []  # One entry per nested compile; guarded by numba's own lock.


def array_fields(context: Any, builder: Any, array_type: Any, array: Any) -> Any:
    """An array's `data` pointer and `shape`, as LLVM values."""
    return context.make_array(array_type)(context, builder, array)


def cpu_features(context: Any) -> set[str]:
    """Those of the CPU that the code is for, each such as "+avx2"."""
    return set(context.codegen().magic_tuple()[2].split(","))


@cache
def _announce() -> None:
    logging.getLogger("peakscale").info("Compiling kernels for this machine. Later runs skip this.")


class _StampedCache(FunctionCache):
    def __init__(self, function: Callable[..., Any], stamp: str) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(self.cache_path, self._impl.filename_base, stamp)

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """On a miss, wait for any other process that is compiling: it is likely the same kernel."""
        found = super().load_overload(sig, target_context)
        if found is not None or len(_compiling) != 1:
            return found
        from filelock import FileLock

        _announce()
        with suppress(OSError, NotImplementedError):  # Without the lock we only compile twice.
            _compiling[0].enter_context(FileLock(os.path.join(self.cache_path, "compile.lock"), timeout=120))
        return super().load_overload(sig, target_context)


def cache_on_disk(dispatcher: Any, stamp: str) -> None:
    """Keep the machine code while `stamp` stays the same. Processes take turns to make it."""
    compile_signature = dispatcher.compile

    def compile_in_turn(signature: Any) -> Any:
        with global_compiler_lock, ExitStack() as turn:
            _compiling.append(turn)
            turn.callback(_compiling.pop)
            return compile_signature(signature)

    dispatcher.compile = compile_in_turn
    with suppress(RuntimeError):  # No folder is writable: compile in each process instead.
        dispatcher._cache = _StampedCache(dispatcher.py_func, stamp)
