"""Finds programs: by name, beside each other, and behind a wheel's Python launcher."""

import functools
import os
import re
import shutil
import sysconfig
from collections.abc import Iterable
from pathlib import Path

from interestingness.commands.paths import read_text_if_script
from interestingness.commands.python_environment import PythonEnvironment, query_environment
from interestingness.errors import UsageError

_OPT = re.compile(r"\w[\w.+-]*-opt(-\d+)?")
_COMPILER = re.compile(r"\w[\w.+-]*-(opt|compile|translate)(-\d+)?|iree-run-mlir|firtool")
_LAUNCHER = re.compile(r"^from (iree\.\w+|torch_mlir)\.[\w.]*__main__ import main", re.MULTILINE)
_NATIVE_DIRECTORIES = ("iree/compiler/_mlir_libs", "iree/_runtime_libs", "torch_mlir/_mlir_libs")
KNOWN_OPT_TOOLS = ("torch-mlir-opt", "iree-opt", "mlir-opt")  # IREE holds most of torch-mlir
OWN_SCRIPTS = Path(sysconfig.get_path("scripts"))
_OWN_PACKAGES = Path(sysconfig.get_path("platlib"))
_PYTHON_NAMES = ("python3", "python")


def has_compiler_name(program: str) -> bool:
    return bool(_COMPILER.fullmatch(os.path.basename(program))) and "=" not in program


def has_python_name(program: str) -> bool:
    return bool(re.fullmatch(r"python[\d.]*", os.path.basename(program)))


def has_opt_tool_name(program: str) -> bool:
    return has_compiler_name(program) and bool(_OPT.fullmatch(os.path.basename(program)))


def find_program(program: str, cwd: Path) -> Path | None:
    if "/" in program:
        path = Path(os.path.abspath(cwd / program))
        return path if os.path.isfile(path) and os.access(path, os.X_OK) else None
    location = shutil.which(program)
    return Path(os.path.abspath(location)) if location else None


def resolve_to_own_tool_if_missing(program: str, cwd: Path) -> str:
    """Returns the path of mreduce's own `program` if PATH lacks it, and otherwise `program`."""
    is_missing = "/" not in program and not find_program(program, cwd)
    substitute = find_program(f"./{program}", OWN_SCRIPTS) if is_missing else None
    return str(substitute or program)


def find_program_or_own_tool(program: str, cwd: Path) -> Path | None:
    return find_program(resolve_to_own_tool_if_missing(program, cwd), cwd)


def is_in_current_environment(program: Path) -> bool:
    """Whether `program` was installed into the Python environment that runs mreduce."""
    path = program.resolve()
    return path.parent == OWN_SCRIPTS.resolve() or path.is_relative_to(_OWN_PACKAGES.resolve())


def is_first_match_on_path(program: Path) -> bool:
    """Whether the name of `program` starts that very program in the user's shell."""
    return find_program(program.name, program.parent) == program


def find_python_of_program(program: Path) -> Path | None:
    """Finds the interpreter of the Python environment that `program` is installed in."""
    path = program.resolve()
    roots = (parent for parent in path.parents if (parent / "pyvenv.cfg").is_file())
    for directory in (path.parent, *(root / "bin" for root in roots), program.parent):
        if python := _find_python_in_directory(directory):
            return python
    return None


def find_python_on_path() -> Path | None:
    return next(filter(None, (find_program(name, Path()) for name in _PYTHON_NAMES)), None)


def _find_python_in_directory(directory: Path) -> Path | None:
    return next(
        filter(None, (find_program(f"./{name}", directory) for name in _PYTHON_NAMES)), None
    )


def find_python_environment(program: Path | None) -> PythonEnvironment | None:
    """Returns the environment that `program` is installed in, or else the one on PATH."""
    python = (program and find_python_of_program(program)) or find_python_on_path()
    return query_environment(python) if python else None


def require_program(program: str, cwd: Path) -> Path:
    if path := find_program(program, cwd):
        return path
    if not os.path.isfile(cwd / program):
        raise UsageError(f"cannot find {program!r}. Install it, put it on PATH or give its path.")
    if os.access(cwd / program, os.X_OK):
        raise UsageError(f"{program!r} is not on PATH. Write it as {'./' + program!r}.")
    raise UsageError(f"{program!r} is not executable. Run `chmod +x` on it.")


@functools.cache
def resolve_native_binary(program: Path) -> Path:
    """Returns the binary behind a wheel's launcher, or else `program`. It saves starting Python."""
    if not (launcher := _LAUNCHER.search(read_text_if_script(program) or "")):
        return program
    python, package = find_python_environment(program), launcher[1].replace(".", "/")
    # The launcher imports the first such package, which PYTHONPATH may put before its own.
    sites = (site for site in (python.import_path if python else ()) if (site / package).is_dir())
    site = next(sites, None)
    # The Python on PATH need not be the launcher's, unless the two have the same prefix.
    if site and (
        find_python_of_program(program)
        or _is_inside_directory(site, program.resolve().parent.parent)
    ):
        paths = (site / directory / program.name for directory in _NATIVE_DIRECTORIES)
        return next(filter(Path.is_file, paths), program)
    return program


@functools.cache
def is_binary_or_wheel_launcher(program: Path) -> bool:
    """Whether `program` is a binary or a wheel's launcher, and not a script of the user's."""
    return read_text_if_script(resolve_native_binary(program)) is None


def _is_inside_directory(path: Path, directory: Path) -> bool:
    return path.parent.resolve().is_relative_to(directory)


def list_wheel_binaries(site: Path) -> list[Path]:
    """Returns the tools of the wheels that are installed in this directory."""
    paths = (
        path for directory in _NATIVE_DIRECTORIES for path in sorted((site / directory).glob("*-*"))
    )
    return [path for path in paths if not path.suffix and os.access(path, os.X_OK)]


@functools.cache
def prepend_wheel_binary_directories(path: str) -> str:
    """Extends the PATH `path`, so that it finds the binaries of wheels before their launchers."""
    directories = []
    for directory in path.split(os.pathsep):
        launchers = [Path(directory, name) for name in ("iree-compile", "torch-mlir-opt")]
        directories += [
            str(resolve_native_binary(tool).parent)
            for tool in launchers
            if resolve_native_binary(tool) != tool
        ]
        directories.append(directory)
    return os.pathsep.join(directories)


def compute_build_fingerprint(program: Path) -> str:
    """Returns a string that changes when the compiler is rebuilt or upgraded.

    It also covers the shared libraries nearby, which may hold the compiler's code.
    """
    binary = resolve_native_binary(program).resolve()
    nearby = [*binary.parent.glob("lib*"), *binary.parent.parent.glob("lib/lib*Compiler*")]
    nearby = [path for path in nearby if ".so" in path.name or path.suffix == ".dylib"]
    stamps = [(path.name, path.stat()) for path in [binary, *sorted(nearby)] if path.exists()]
    return str([(name, status.st_size, status.st_mtime_ns) for name, status in stamps])


def find_sibling_tool(program: Path, name: str) -> Path | None:
    """Finds another tool of the same build, in the directory of `program`."""
    for directory in (program.parent, program.resolve().parent):
        if path := find_program(f"./{name}", directory):
            return path
    return None


def find_opt_tool(compiler: Path) -> Path | None:
    """Finds a compiler's opt tool, such as `mlir-opt-22` for `mlir-translate-22`."""
    if has_opt_tool_name(compiler.name):
        return compiler
    name = re.sub(r"-(compile|translate|run-mlir)\b", "-opt", compiler.name)
    return find_sibling_tool(compiler, "circt-opt" if name == "firtool" else name)


def find_compilers(arguments: Iterable[str], cwd: Path) -> list[Path]:
    """Finds the compilers among `arguments`. `$BUILD/x-opt` is tried expanded, then as `x-opt`."""
    compilers = []
    for argument in filter(has_compiler_name, arguments):
        path = find_program(os.path.expanduser(os.path.expandvars(argument)), cwd)
        if path := path or find_program(os.path.basename(argument), cwd):
            compilers.append(path)
    return list(dict.fromkeys(compilers))


def get_invocation_name(program: Path) -> str:
    """Returns the program's bare name if PATH finds it, and otherwise its path."""
    return program.name if is_first_match_on_path(program) else str(program)


def list_installed_opt_tools(cwd: Path, python: Path | None) -> list[Path]:
    """Lists the known opt tools: those beside `python`, those on PATH, and then mreduce's own."""
    beside = (
        [find_program(f"./{name}", python.parent) for name in KNOWN_OPT_TOOLS] if python else []
    )
    others = (find_program_or_own_tool(name, cwd) for name in KNOWN_OPT_TOOLS)
    return sorted(dict.fromkeys(filter(None, (*beside, *others))), key=is_in_current_environment)
