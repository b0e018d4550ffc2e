"""The files that go beside a result. mreduce replaces or removes only those that it wrote."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from reducer.emit import files, torch_script

SOURCE, OTHER_BUGS = ".source.mlir", ".others"
SLICE, ISOLATED, ONNX, PYTHON = ".slice.mlir", ".isolated.mlir", ".onnx", ".py"
LAST_GOOD, FIRST_BAD = ".before.mlir", ".after.mlir"
INPUTS, EXPECTED, SCRIPT = ".inputs", ".expected", ".repro.sh"
# A file with one of these suffixes is mreduce's if it has this near its start. Never change them.
MARKERS = {
    SLICE: "// What mreduce's cuts alone left of the input.\n",
    ISOLATED: "// What the pass that blows up gets.\n",
    LAST_GOOD: "// The last IR that gives the right numbers.\n",
    FIRST_BAD: "// The first IR that is known to give wrong numbers.\n",
    ONNX: "\x12\x07mreduce",
    PYTHON: torch_script.MARKER,
}
OTHER_BUG_MARKER = "// Another failure that mreduce met.\n"
_TENSOR_FILE = re.compile(r"(arg|result)\d+\.(npy|(\w+\.)?bin)")


def get_sidecar_path(output: str, suffix: str) -> Path:
    """For example, `out.inputs` for `out.mlir`."""
    return Path(os.path.splitext(output)[0] + suffix)


def has_generated_file_marker(path: Path, marker: str) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return marker.encode() in file.read(4096)


def replace_other_bug_files(directory: Path, contents: Sequence[files.Content]) -> list[Path]:
    """Replaces the bugs of an earlier run, and leaves the user's own files in the directory."""
    if directory.exists() and not directory.is_dir():
        return []
    for earlier in directory.glob("bug-*.mlir"):
        if has_generated_file_marker(earlier, OTHER_BUG_MARKER):
            earlier.unlink()
    names = (directory / f"bug-{number}.mlir" for number in itertools.count(1))
    paths = list(itertools.islice(itertools.filterfalse(os.path.lexists, names), len(contents)))
    for path, content in zip(paths, contents, strict=True):
        directory.mkdir(exist_ok=True)
        files.write_file(path, content)
    return paths


def replace_tensor_files(directory: Path, contents: Mapping[str, bytes]) -> None:
    directory.mkdir(exist_ok=True)
    for name, data in contents.items():
        files.write_file(directory / name, data)
    for path in list(directory.iterdir()):
        if _TENSOR_FILE.fullmatch(path.name) and path.name not in contents:
            path.unlink()


def write_script(path: Path, text: str) -> None:
    is_new = not path.exists()
    files.write_file(path, text)
    if is_new:  # Whoever may read it may run it. An earlier script keeps the mode that it has.
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)
