"""Queries a Python interpreter for its packages. The user's is seldom the one that runs mreduce."""

import ast
import functools
import importlib.util
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

QUERY_TIMEOUT_SECONDS = 60  # enough for a cold network disk
QUERIED_MODULES = ("onnxruntime", "pip", "torch")
# `-P` needs Python 3.11, so the script takes the current directory off `sys.path` itself.
_WITHOUT_CWD = "import sys\nsys.path[:] = filter(None, sys.path)\n"
QUERY_SCRIPT = f"""{_WITHOUT_CWD}import importlib.util
modules = [name for name in {QUERIED_MODULES} if importlib.util.find_spec(name)]
print(ascii((sys.prefix, sys.version_info[:2], sys.path, modules)))
"""


@dataclass(frozen=True)
class PythonEnvironment:
    executable: Path
    prefix: Path
    version: tuple[int, int]
    import_path: tuple[Path, ...]
    modules: frozenset[str]  # those of QUERIED_MODULES that it has

    @property
    def is_mreduce_environment(self) -> bool:
        """Whether mreduce runs in this environment."""
        return self.prefix.resolve() == Path(sys.prefix).resolve()


@functools.cache
def get_current_environment() -> PythonEnvironment:
    modules = frozenset(filter(importlib.util.find_spec, QUERIED_MODULES))
    import_path = tuple(map(Path, sys.path))
    return PythonEnvironment(
        Path(sys.executable), Path(sys.prefix), sys.version_info[:2], import_path, modules
    )


@functools.cache
def query_environment(executable: Path) -> PythonEnvironment | None:
    """Returns None if `executable` is not a working Python 3."""
    if executable.parent == Path(sys.executable).parent and executable.samefile(sys.executable):
        return get_current_environment()
    try:
        output = subprocess.check_output(
            [executable, "-c", QUERY_SCRIPT],
            stdin=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            timeout=QUERY_TIMEOUT_SECONDS,
        )
        # A `sitecustomize` may print before the script does.
        prefix, version, paths, modules = ast.literal_eval(output.splitlines()[-1].decode())
    except OSError, subprocess.SubprocessError, IndexError, SyntaxError, ValueError:
        return None
    import_path = tuple(map(Path, paths))
    return PythonEnvironment(executable, Path(prefix), version, import_path, frozenset(modules))


@functools.cache
def get_import_error(python: PythonEnvironment, module: str) -> str | None:
    """Returns the last line of the error, if `module` is installed and yet cannot be imported."""
    argv: list[str | Path] = [python.executable, "-c", f"{_WITHOUT_CWD}import {module}"]
    result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    message = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (message or f"exit status {result.returncode}") if result.returncode else None
