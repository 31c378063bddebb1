"""How every kernel is compiled: serial, without the GIL, once per machine."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

_compiling: list[ExitStack] = []  # One entry per nested compile; guarded by numba's own lock.


@cache
def _announce() -> None:
    logging.getLogger("peakscale").info("Compiling kernels for this machine. Later runs skip this.")


class _TakeTurnsCache(FunctionCache):
    """On a miss, wait for any other process that is compiling: it is likely the same kernel."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = super().load_overload(sig, target_context)
        if found is not None or len(_compiling) != 1:
            return found
        from filelock import FileLock

        _announce()
        with suppress(OSError, NotImplementedError):  # Without the lock we only compile twice.
            _compiling[0].enter_context(FileLock(os.path.join(self.cache_path, "compile.lock"), timeout=120))
        return super().load_overload(sig, target_context)


def _compiler(**options: Any) -> Callable[[Function], Function]:
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)

    def compile_lazily(function: Function) -> Function:
        dispatcher: Any = numba.njit(**options)(function)
        if dispatcher is function:  # NUMBA_DISABLE_JIT
            return function
        compile_signature = dispatcher.compile

        def compile_in_turn(signature: Any) -> Any:
            with global_compiler_lock, ExitStack() as turn:
                _compiling.append(turn)
                turn.callback(_compiling.pop)
                return compile_signature(signature)

        dispatcher.compile = compile_in_turn
        with suppress(RuntimeError):  # No folder is writable: compile in each process instead.
            dispatcher._cache = _TakeTurnsCache(function)
        return cast(Function, dispatcher)

    return compile_lazily


kernel = _compiler()

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
vector_kernel = _compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})

# For helpers that only other kernels call: leaving out the Python wrapper halves their compile time.
inner_kernel = _compiler(no_cpython_wrapper=True)
