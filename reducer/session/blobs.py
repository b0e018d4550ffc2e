"""Keeps weights on disk. In memory, a short token stands for each long hex string."""

import binascii
import hashlib
import re
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from interestingness import UsageError
from reducer.ir.syntax import BLOB

CHUNK_BYTES = 1 << 22
MAX_TEXT_BYTES = 2 << 30  # it is held in memory, several times over
MIN_BLOB_DIGITS = 1024  # hex digits
_START = re.compile(rb'"0x(?=[0-9A-Fa-f]{%d})' % MIN_BLOB_DIGITS)
_HEX_DIGITS = b"0123456789ABCDEFabcdef"
_NOT_HEX = re.compile(rb"[^0-9A-Fa-f]")


class BlobStore:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._path = directory / "blobs"
        self._path.touch()
        self._offsets: dict[str, int] = {}
        self._lock = threading.Lock()

    def read_text(self, path: Path, begin: int = 0, end: int = sys.maxsize) -> str:
        """Reads the file, or a range of it, with a token in place of each long hex string."""
        parts: list[bytes] = []
        with path.open("rb") as file:
            file.seek(begin)

            def read_chunk() -> bytes:
                return file.read(min(CHUNK_BYTES, end - file.tell()))

            buffer = b""
            while True:
                chunk = read_chunk()
                buffer += chunk
                position = 0
                while start := _START.search(buffer, position):
                    parts.append(buffer[position : start.end()])
                    token, buffer, position = self._store_blob(buffer, start.end(), read_chunk)
                    parts.append(token)
                # A blob may start at the very end of the buffer.
                kept_offset = (
                    max(position, len(buffer) - MIN_BLOB_DIGITS - 3) if chunk else len(buffer)
                )
                parts.append(buffer[position:kept_offset])
                buffer = buffer[kept_offset:]
                if sum(map(len, parts)) > MAX_TEXT_BYTES:
                    raise UsageError(
                        f"there are over {MAX_TEXT_BYTES >> 30} GiB of text beside the weights, "
                        "which is over the limit. Give a smaller input."
                    )
                if not chunk:
                    return b"".join(parts).decode(errors="surrogateescape")

    def _store_blob(
        self, buffer: bytes, start: int, read_chunk: Callable[[], bytes]
    ) -> tuple[bytes, bytes, int]:
        """Moves the digits at `start` to the store.

        Returns their token and the offset after them.
        """
        digest = hashlib.sha1(usedforsecurity=False)
        with self._lock, self._path.open("r+b") as store:
            offset = store.seek(0, 2)
            while buffer:
                end = _find_end_of_hex_digits(buffer, start)
                digits = memoryview(buffer)[start:end]
                digest.update(digits)
                store.write(digits)
                if end < len(buffer):
                    start = end
                    break
                buffer, start = read_chunk(), 0
            length, name = store.tell() - offset, digest.hexdigest()[:20]
            if self._offsets.setdefault(name, offset) != offset:
                store.truncate(offset)
        return f"~{name}~{length}".encode(), buffer, start

    def decode_hex_literal(self, literal: str) -> bytes:
        """Returns the bytes of a hex string, which may hold a token."""
        if not (blob := BLOB.match(literal)):
            return bytes.fromhex(literal[3:-1])
        with self._path.open("rb") as store:
            store.seek(self._offsets[blob[1]])
            return binascii.unhexlify(store.read(int(blob[2])))

    def write_text(self, text: str, path: Path) -> None:
        with path.open("wb") as file:
            self.copy_to(text, file)

    def create_file_writer(self, text: str) -> Callable[[Path], None]:
        return _TextWriter(self, text)

    def copy_to(self, text: str, file: BinaryIO) -> None:
        with self._path.open("rb") as store:
            position = 0
            for blob in BLOB.finditer(text):
                if blob.group(1) not in self._offsets:
                    continue
                file.write(text[position : blob.start()].encode(errors="surrogateescape") + b'"0x')
                store.seek(self._offsets[blob.group(1)])
                length = int(blob.group(2))
                for copied in range(0, length, CHUNK_BYTES):
                    file.write(store.read(min(CHUNK_BYTES, length - copied)))
                position = blob.end()
            file.write(text[position:].encode(errors="surrogateescape"))


def _find_end_of_hex_digits(buffer: bytes, start: int) -> int:
    quote = buffer.find(b'"', start)
    end = len(buffer) if quote < 0 else quote
    # `translate` is many times faster than a regular expression, which only broken files need.
    if buffer[start:end].translate(None, _HEX_DIGITS):
        stray = _NOT_HEX.search(buffer, start)
        return stray.start() if stray else end
    return end


@dataclass(frozen=True)
class _TextWriter:
    """Two of these are equal if they write the same text."""

    store: BlobStore
    text: str

    def __call__(self, path: Path) -> None:
        self.store.write_text(self.text, path)
