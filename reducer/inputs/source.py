"""The input file, and the programs in it."""

import hashlib
import itertools
import os
import re
import shutil
import sys
from dataclasses import dataclass, field
from pathlib import Path

from interestingness import UsageError
from reducer.compiler import logs
from reducer.inputs import embedded_ir, line_prefixes, lit, python_hints, unpack
from reducer.ir.parser import MAX_OPS
from reducer.ir.syntax import STRING
from reducer.session import BlobStore, Session

STDIN = "-"
MAX_BRACKET_DEPTH = 1000  # MLIR's own parser overflows its stack not far beyond
WRAPPER_SUFFIXES = (".gz", ".zip", ".xz", ".bz2", ".zst", ".txt", ".md", ".tar", ".tgz")
_LFS_POINTER = b"version https://git-lfs"
_OP_LINE = re.compile(r'^ *(?:%|"?\w+\.)', re.MULTILINE)
_NOT_BRACKETS = re.compile(rf"{STRING}|//.*|[^(){{}}\[\]\"/]+")


@dataclass(frozen=True)
class InputFile:
    """One program, in a file that a test can be given."""

    path: Path
    digest: str
    producer: str | None = None  # the tool that wrote it, if it is bytecode; None for text
    # This copy has locations. It is not tested, since they would change the diagnostics.
    located: Path | None = None
    is_original: bool = False  # it is all of the user's file, and no part or rewrite of it

    @classmethod
    def from_text(cls, text: str, blobs: BlobStore) -> InputFile:
        digest = hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()
        blobs.write_text(text, blobs.directory / digest)
        return cls(blobs.directory / digest, digest)

    def write(self, path: Path) -> None:
        shutil.copyfile(self.path, path)


@dataclass
class Source:
    path: Path  # where the user's tests expect it
    digest: str
    blobs: BlobStore  # It holds the weights that the texts below refer to.
    original: InputFile | None = None  # the text or bytecode as it came; None for a model
    text: str = ""  # the original's text; empty for bytecode or a log
    # the programs that the text seems to hold
    extracted_texts: list[str] = field(default_factory=list)
    is_reproducer: bool = False
    log: Path | None = None
    # `onnx` or `pt2`, and the file that is yet to be imported
    model: tuple[str, Path] | None = None
    note: str = ""  # how it was imported or completed

    def report_preprocessing_note(self, session: Session) -> None:
        if self.note:
            session.note("import" if self.model else "input", self.note)

    def to_input_file(self, text: str) -> InputFile:
        if self.original and text == self.text:
            return self.original
        return InputFile.from_text(text, self.blobs)


def strip_wrapper_suffixes(name: str) -> str:
    """Drops archive and text suffixes, so that `model.mlir.txt.gz` becomes `model.mlir`."""
    base, suffix = os.path.splitext(name)
    return strip_wrapper_suffixes(base) if suffix in WRAPPER_SUFFIXES else name


def get_input_stem(name: str) -> str:
    return os.path.splitext(strip_wrapper_suffixes("stdin" if name == STDIN else name))[0]


def load_source(name: str, blobs: BlobStore) -> Source:
    fetched = _copy_input_unless_regular_file(name, blobs.directory)
    unpack.check_file_size_limit(fetched, name)
    kind = _detect_model_kind(fetched)
    path = fetched if kind else unpack.unpack_file(fetched, name, blobs.directory)
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    source = Source(Path("stdin.mlir" if name == STDIN else name).absolute(), digest, blobs)
    head = unpack.read_first_bytes(path)
    if kind := kind or _detect_model_kind(path):
        source.model = kind, path.absolute()
        return source
    if head.startswith(unpack.BYTECODE_MAGIC):
        source.original = InputFile(path, digest, _describe_bytecode_producer(head))
        source.is_reproducer = any(logs.iter_match_offsets(path, b"mlir_reproducer"))
        return source
    if b"\0" in head:
        raise UsageError(
            f"{name!r} is neither MLIR text nor MLIR bytecode, nor an .onnx or .pt2 model. Import "
            "it to MLIR first or, if it is text, save it as UTF-8."
        )
    source.original = original = InputFile(path, digest, is_original=True)
    path = line_prefixes.strip_line_prefixes_and_colors(path)
    if _is_ir_dump_log(path):
        source.log = path
        return source
    text = blobs.read_text(path)
    if not embedded_ir.has_non_comment_line(text):
        raise UsageError(f"{name!r} is empty, or holds only comments. Give the file that fails.")
    _check_op_count_limit(text, name)
    _check_bracket_depth_limit(text, name)
    source.extracted_texts = embedded_ir.extract_programs(text)
    if source.extracted_texts == [text] and not embedded_ir.starts_with_mlir_statement(text):
        if strip_wrapper_suffixes(name).endswith(".py"):
            python_hints.raise_python_script_error(name)
        python_hints.raise_if_python_traceback(text, name)
    source.text = text if path == original.path else blobs.read_text(original.path)
    source.is_reproducer = "mlir_reproducer" in text
    return source


def read_unpacked_text(name: str, blobs: BlobStore) -> str:
    """Returns the whole text of a file, however it is compressed or encoded."""
    return blobs.read_text(
        unpack.unpack_file(
            _copy_input_unless_regular_file(name, blobs.directory), name, blobs.directory
        )
    )


def _detect_model_kind(path: Path) -> str | None:
    head = unpack.read_first_bytes(path)
    if head.startswith(_LFS_POINTER):
        raise UsageError(f"{path.name!r} is only a Git LFS pointer. Run `git lfs pull`.")
    if path.suffix == ".onnx" or re.match(rb"\x08[\x01-\x1f][\x12\x3a]", head):
        return "onnx"
    return "pt2" if path.suffix == ".pt2" else None


def list_split_input_chunks(program: str, marker: str = lit.MARKER) -> list[str]:
    """Splits a lit file into chunks. Those with `expected-error` fail on purpose, and come last."""
    chunks = list(
        filter(embedded_ir.has_non_comment_line, lit.split_keeping_markers(program, marker)[::2])
    )
    return sorted(chunks, key=lambda c: "expected-error" in c) if len(chunks) > 1 else [program]


def _copy_input_unless_regular_file(name: str, directory: Path) -> Path:
    """Returns a regular file with the input's bytes, since a pipe can be read only once."""
    path, copy = Path(name), directory / "piped"
    if name == STDIN:
        unpack.write_chunks_with_size_limit(unpack.iter_byte_chunks(sys.stdin.buffer), copy, name)
        return copy
    try:
        stream = path.open("rb")
    except IsADirectoryError:
        python_hints.raise_if_iree_save_temps(path)
        raise UsageError(
            f"{name!r} is a directory. Name a file, or use `mreduce triage`."
        ) from None
    except OSError as error:
        fix = "Check its permissions." if isinstance(error, PermissionError) else "Check the path."
        raise UsageError(f"cannot read {name!r}: {error.strerror}. {fix}") from None
    with stream:
        if path.is_file():
            return path
        unpack.write_chunks_with_size_limit(unpack.iter_byte_chunks(stream), copy, name)
        return copy


def _is_ir_dump_log(path: Path) -> bool:
    """Whether it is a log of IR dumps. One dump under its banner is still plain IR."""
    banners = list(itertools.islice(logs.iter_match_offsets(path, logs.BANNER), 2))
    if len(banners) != 1:
        return bool(banners)
    signs = (b": error: ", b": warning: ", b"\nStack dump")
    return any(any(logs.iter_match_offsets(path, sign)) for sign in signs) or banners[0] > 1 << 16


def _describe_bytecode_producer(head: bytes) -> str:
    """Names the bytecode's producer. The magic is followed by a varint version and that name."""
    name = head[5:105].partition(b"\0")[0].decode(errors="replace")
    return f"{name!r} (bytecode version {head[4] >> 1 if head[4:] else '?'})"


def _check_op_count_limit(text: str, name: str) -> None:
    """Refuses too many ops. The parser would too, but only after the compiler took its time."""
    if text.count("\n") > MAX_OPS and sum(1 for _ in _OP_LINE.finditer(text)) > MAX_OPS:
        raise UsageError(f"{name!r} is over the limit of {MAX_OPS:,} ops. Give a smaller input.")


def _check_bracket_depth_limit(text: str, name: str) -> None:
    brackets = _NOT_BRACKETS.sub("", text).replace("()", "")
    depth = 0
    for bracket in brackets:
        depth = max(0, depth + (bracket in "({[") - (bracket in ")}]"))
        if depth > MAX_BRACKET_DEPTH:
            raise UsageError(
                f"{name!r} nests brackets more than {MAX_BRACKET_DEPTH} deep, which is over the "
                "limit. Check that it is whole, or remove the outer levels."
            )
