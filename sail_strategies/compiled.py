"""Compiles with numba the loops that NumPy cannot vectorize."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

Kernel = Callable[..., Any]


def jit_compile(function: Kernel, **options: Any) -> Kernel:
    """Compile the module-level `function` at its first call, so a user's own pipeline never imports numba.

    `options` are passed to `numba.njit`. As in NumPy, a division by zero raises no exception. `function` may
    call the other compiled functions of its module. It must not call those of another module, because numba
    would not notice that they have changed when it loads `function` from its cache.
    """
    namespace = function.__globals__

    @cache
    def create_dispatcher() -> Kernel:
        """Replace the stubs of `function` and its callees in their module by numba's own callables."""
        import numba

        for name in function.__code__.co_names:
            callee: Any = namespace.get(name)
            if hasattr(callee, "create_dispatcher"):
                callee.create_dispatcher()
        settings = {"nogil": True, "error_model": "numpy", **options}
        try:
            dispatcher = numba.njit(function, cache=True, **settings)
        except RuntimeError:  # There is no writable cache directory.
            dispatcher = numba.njit(function, **settings)
        namespace[function.__name__] = dispatcher
        return dispatcher

    @wraps(function)
    def call_stub(*arguments: Any) -> Any:
        return create_dispatcher()(*arguments)

    call_stub.create_dispatcher = create_dispatcher  # type: ignore[attr-defined]
    return call_stub


def jit_compile_fastmath(function: Kernel) -> Kernel:
    """Like `jit_compile`, for a `function` of finite numbers whose sums may be reordered."""
    return jit_compile(function, fastmath=True)
