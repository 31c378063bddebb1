"""How every kernel is compiled: serial, without the GIL, and cached on disk."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def compile_lazily(function: Function) -> Function:
        compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
        with suppress(RuntimeError):  # No folder is writable: compile in each process instead.
            compiled.enable_caching()
        return cast(Function, compiled)

    return compile_lazily


kernel = _compiler()

# Sums may be reordered, so that they vectorise. Infinities and NaN keep their meaning.
vector_kernel = _compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})

# For helpers that only other kernels call: leaving out the Python wrapper halves their compile time.
inner_kernel = _compiler(no_cpython_wrapper=True)
