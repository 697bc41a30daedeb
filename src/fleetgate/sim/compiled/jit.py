"""Numba, set up for exact and fast kernels.

There is no fast-math, so a kernel gives the same bits wherever it is inlined. There is no reference
counting either, which would cost more than the work: kernels allocate nothing.
"""

import hashlib
import pickle
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import numba
import numpy as np
from numba.core import compiler, serialize
from numba.core.caching import NullCache

import fleetgate
from fleetgate import cache as disk

F = TypeVar("F", bound=Callable[..., Any])
_ROOT = Path(fleetgate.__file__).parents[1]
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_IMPORT = re.compile(r"^from (fleetgate[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)


def kernel(function: F) -> F:
    """Callable from Python and from other kernels, and cached on disk."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    dispatcher._cache = _Cache(function)
    return cast(F, dispatcher)


def helper(function: F) -> F:
    """Callable from compiled code only."""
    return cast(F, numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def inlined(function: F) -> F:
    """A helper that is too small or too hot for a call."""
    return cast(F, numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function))


@cache
def _source(module: str) -> str:
    try:
        return (_ROOT / f"{module.replace('.', '/')}.py").read_text(encoding="utf-8")
    except OSError:
        return ""  # a package, or a name inside a module


@cache
def source_stamp(module: str) -> str:
    """A hash of a module and of every module of ours that it imports, at any depth."""
    seen, waiting = set(), [module]
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            for origin, members in _IMPORT.findall(_source(name)):
                waiting += [origin, *(f"{origin}.{member}" for member in re.findall(r"\w+", members))]
    return hashlib.sha256("\0".join(map(_source, sorted(seen))).encode()).hexdigest()


class _Cache(NullCache):
    """Numba's own cache misses a change in a callee's file, fails on a cut file, and lets two writers mix entries."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module, self._name = function.__module__, function.__qualname__

    def _entry(self, signature: Any, context: Any) -> tuple[str, str]:
        variant = hashlib.sha256(repr((signature, context.codegen().magic_tuple(), _ROOT)).encode()).hexdigest()
        tools = (sys.version, numba.__version__, llvmlite.__version__, np.__version__, numba.config.BOUNDSCHECK)
        return f"code/{self._module}.{self._name}-{variant[:16]}", repr((source_stamp(self._module), tools))

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        data = disk.read(*self._entry(signature, context))
        return data and compiler.CompileResult._rebuild(context, *pickle.loads(data))

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, f"{self._name} holds an address, and cannot be cached"
        disk.write(*self._entry(signature, result.target_context), serialize.dumps(result._reduce()))
