"""Keeps the tensors of one run on disk, once they are too many for memory."""

import mmap
import tempfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from reducer.ir.literals import Array

MAX_RESIDENT_BYTES = 256 << 20
FILE_BYTES = 1 << 30  # each mapping holds a descriptor, so one serves many tensors
_ALIGNMENT = 64


class SpillStore:
    """Moves tensors to unnamed files, each of which goes away with the last tensor in it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._resident_bytes = 0
        self._current: tuple[BinaryIO, mmap.mmap] | None = None

    def __enter__(self) -> SpillStore:
        return self

    def __exit__(self, *_: object) -> None:
        if self._current:
            self._current[0].close()

    def spill_array_if_over_limit(self, array: Array) -> Array:
        if (
            self._resident_bytes + array.nbytes <= MAX_RESIDENT_BYTES
            or not array.size
            or array.dtype.hasobject
        ):
            self._resident_bytes += array.nbytes
            return array
        if not self._current or self._current[0].tell() + array.nbytes > len(self._current[1]):
            self.__exit__()
            new = tempfile.TemporaryFile(dir=self._directory)  # noqa: SIM115
            new.truncate(max(FILE_BYTES, array.nbytes))
            self._current = new, mmap.mmap(new.fileno(), 0, access=mmap.ACCESS_READ)
        file, mapping = self._current
        offset = file.tell()
        # Write through the file: on a full disk, a write through the mapping would be a crash.
        file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        file.flush()
        file.seek(-array.nbytes % _ALIGNMENT, 1)
        return np.frombuffer(mapping, array.dtype, array.size, offset).reshape(array.shape)
