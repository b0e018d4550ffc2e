"""Undoes what happened to a file on its way here: archives and encodings."""

import codecs
import functools
import io
import itertools
import os
import re
import tarfile
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import webencodings
from xopen import xopen

from interestingness import UsageError
from reducer.scripts.import_model import MAX_BYTES

MAX_ARCHIVE_DEPTH = 4  # GitHub takes only a zip, so people put their tar in one
CHUNK_BYTES = 1 << 20
ONNX_START = b"\x08"  # the protobuf tag of a model's first field
BYTECODE_MAGIC = b"ML\xefR"


def read_first_bytes(path: Path, size: int = 4096) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def iter_byte_chunks(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(functools.partial(stream.read, CHUNK_BYTES), b"")


def check_file_size_limit(path: Path, name: str) -> None:
    if path.stat().st_size > MAX_BYTES:
        raise _create_size_error(name)


def unpack_file(path: Path, name: str, directory: Path) -> Path:
    """Unpacks the file into `directory`. Text comes out as UTF-8 with Unix line endings."""
    try:
        for layer in range(MAX_ARCHIVE_DEPTH):
            copy = _decompress_and_decode(path, directory / "unpacked", name)
            if read_first_bytes(copy).startswith((BYTECODE_MAGIC, ONNX_START)):
                return copy
            if not zipfile.is_zipfile(copy) and not tarfile.is_tarfile(copy):
                return copy
            path = directory / f"member{layer}"
            _extract_input_from_archive(copy, path, name)
    except Exception as error:  # each decompressor has errors of its own
        if isinstance(error, UsageError | MemoryError) or getattr(error, "errno", None):
            raise
        raise UsageError(f"cannot unpack {name!r}: {error}. Get the file again.") from None
    raise UsageError(f"{name!r} holds archives within archives. Unpack it, and name the file.")


def _decompress_and_decode(path: Path, copy: Path, name: str) -> Path:
    # It is opened by its descriptor, so that the content says how it is compressed, not the name.
    with open(os.open(path, os.O_RDONLY), "rb") as raw, xopen(raw, "rb", threads=0) as stream:
        first = stream.read(CHUNK_BYTES)
        chunks = itertools.chain([first], iter_byte_chunks(stream))
        is_utf16 = first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        is_binary = first.startswith(ONNX_START) or (b"\0" in first[:4096] and not is_utf16)
        write_chunks_with_size_limit(chunks if is_binary else _convert_to_utf8(chunks), copy, name)
    return copy


def _convert_to_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Converts text to UTF-8. It is UTF-16 if a byte order mark says so, and otherwise UTF-8."""
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    for text in webencodings.iter_decode(chunks, "utf-8", "surrogateescape")[0]:
        yield newlines.decode(str(text)).encode(errors="surrogateescape")


def write_chunks_with_size_limit(chunks: Iterable[bytes], path: Path, name: str) -> None:
    with path.open("wb") as target:
        for chunk in chunks:
            if target.write(chunk) and target.tell() > MAX_BYTES:
                raise _create_size_error(name)


def _create_size_error(name: str) -> UsageError:
    return UsageError(
        f"{name!r} is over the limit of {MAX_BYTES >> 30} GiB. Give it as MLIR without its "
        "weights, which --mlir-elide-resource-strings-if-larger=64 leaves out."
    )


def _extract_input_from_archive(archive: Path, target: Path, name: str) -> None:
    """Copies out the one MLIR file of a zip or a tar."""
    if not tarfile.is_tarfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            sizes = {
                info.filename: info.file_size for info in zipped.infolist() if not info.is_dir()
            }
            write_chunks_with_size_limit(
                iter_byte_chunks(zipped.open(_select_archive_member(sizes, name))), target, name
            )
        return
    with tarfile.open(archive) as tar:
        sizes = {member.name: member.size for member in tar if member.isfile()}
        stream = tar.extractfile(_select_archive_member(sizes, name))
        write_chunks_with_size_limit(iter_byte_chunks(stream) if stream else (), target, name)


def _select_archive_member(sizes: dict[str, int], name: str) -> str:
    # macOS adds these
    files = [member for member in sizes if not re.search(r"__MACOSX/|(^|/)\._", member)]
    candidates = [
        member for member in files if re.search(r"\.(mlir|onnx$)", os.path.basename(member))
    ] or files
    if len(candidates) != 1:
        listing = ", ".join(map(repr, candidates[:5]))
        raise UsageError(
            f"{name!r} holds {len(candidates)} files ({listing}). Unpack it, name one."
        )
    if sizes[candidates[0]] > MAX_BYTES:
        raise _create_size_error(name)
    return candidates[0]
