"""The disk cache of machine code.

Numba's own cache misses edits to a callee, raises on a damaged entry and shares an index between
processes. Here each entry is one checksummed file, written atomically and named after everything
that its code depends on, so a bad or absent entry can only ever cost a compilation.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from keyaki._atomic import replacing

CHECKSUM_SIZE = hashlib.sha256().digest_size


def _digest_of_build() -> str:
    versions = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    digest = hashlib.sha256(repr(versions).encode())
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:24]


# Taken at import, so that an upgrade under a running process cannot file old code under the new name.
_BUILD = _digest_of_build()


def cache_folder() -> Path:
    """Where this build keeps its machine code."""
    return Path(os.environ.get("KEYAKI_CACHE_DIR") or platformdirs.user_cache_dir("keyaki")) / _BUILD


@functools.cache
def announce_compilation() -> None:
    print("keyaki: compiling for this machine; later runs reuse the result.", file=sys.stderr)


class KernelCache(NullCache):
    """Stands in for Numba's cache on one kernel."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _entry(self, signature: Any, codegen: Any) -> Path:
        config = numba.config
        options = (config.BOUNDSCHECK, int(config.OPT), config.LOOP_VECTORIZE, config.SLP_VECTORIZE)
        key = repr((str(signature), codegen.magic_tuple(), options))
        return cache_folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:24]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        entry = self._entry(signature, context.codegen())
        with contextlib.suppress(OSError):
            content = entry.read_bytes()
            checksum, payload = content[:CHECKSUM_SIZE], content[CHECKSUM_SIZE:]
            if checksum == _checksum(entry, payload):
                rtsys.initialize(context)
                return CompileResult._rebuild(context, *pickle.loads(payload))
        announce_compilation()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        entry = self._entry(signature, compiled.codegen)
        payload = serialize.dumps(compiled._reduce())
        with contextlib.suppress(OSError):
            entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(entry) as file:
                file.write(_checksum(entry, payload) + payload)


def _checksum(entry: Path, payload: bytes) -> bytes:
    return hashlib.sha256(f"{_BUILD}/{entry.name}".encode() + payload).digest()
