"""The releases of a compiler on the user's package index, and a cache of them."""

import contextlib
import functools
import os
import re
import shutil
import sys
import sysconfig
import tempfile
from concurrent.futures import Future
from pathlib import Path

from packaging.version import InvalidVersion, Version

from interestingness import MreduceError, Run, UsageError, format_output_excerpt
from interestingness.commands import programs
from interestingness.commands.python_environment import get_current_environment
from reducer.compiler.drivers import iree_wheels
from reducer.session import Session, timeouts

_TOOLS = "tools"
# Only the native binaries of a wheel are used, so the wheel may be for any Python. The last wins.
_PYTHON_VERSIONS = (sysconfig.get_python_version(), iree_wheels.PYTHON_OF_OLD_RELEASES)


def get_cache_directory() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(home, "mreduce", "releases")


def list_cached_releases() -> list[str]:
    """The releases that are wholly in the cache, oldest first."""
    return sort_valid_versions(
        [path.parent.name for path in get_cache_directory().glob(f"*/{_TOOLS}")]
    )


def sort_valid_versions(names: list[str]) -> list[str]:
    return sorted(filter(_is_version, set(names)), key=Version)


def _is_version(name: str) -> bool:
    try:
        return bool(Version(name))
    except InvalidVersion:
        return False


@functools.cache
def query_python_version_by_release(session: Session) -> dict[str, str]:
    """Maps each release on the index, if there is one, to a Python that it has a wheel for."""
    runs = [
        _start_pip(
            session,
            timeouts.INDEX_TIMEOUT,
            python,
            "index",
            "versions",
            "--retries=1",
            iree_wheels.COMPILER,
        )
        for python in _PYTHON_VERSIONS
    ]
    releases: dict[str, str] = {}
    for python, run in zip(_PYTHON_VERSIONS, runs, strict=True):
        if listing := re.search(r"Available versions: (.*)", session.wait_for_result(run).output):
            releases |= dict.fromkeys(listing[1].strip().split(", "), python)
    return releases


def fetch_release_tools(version: str, needs_runtime: bool, session: Session) -> Path:
    """The directory with a release's tools. It is downloaded first, if the cache lacks it."""
    directory = get_cache_directory() / version
    requirements = {iree_wheels.COMPILER: f"=={version}"}
    if needs_runtime:  # A patch release of the compiler may have no runtime of its own.
        requirements[iree_wheels.RUNTIME] = f"<={version}"
    for package, versions in requirements.items():
        if not (directory / package).is_dir():
            session.note("download", f"{package} {version}")
            _install_wheel(
                f"{package}{versions}",
                query_python_version_by_release(session).get(version, _PYTHON_VERSIONS[-1]),
                directory / package,
                session,
            )
    (directory / _TOOLS).mkdir(exist_ok=True)
    for binary in (
        path
        for package in requirements
        for path in programs.list_wheel_binaries(directory / package)
    ):
        with contextlib.suppress(FileExistsError):
            (directory / _TOOLS / binary.name).symlink_to(
                os.path.relpath(binary, directory / _TOOLS)
            )
    return directory / _TOOLS


def _install_wheel(requirement: str, python: str, target: Path, session: Session) -> None:
    """A directory gets its name only once it is whole, so a stop leaves no broken release."""
    pip_flags = ("--no-deps", "--no-compile", "--no-cache-dir", "--no-user")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="partial-", dir=target.parent) as partial:
        site = Path(partial, "site")
        arguments = ("install", "-q", *pip_flags, f"--target={site}", requirement)
        run = session.wait_for_result(
            _start_pip(session, timeouts.FIRST_RUN_TIMEOUT, python, *arguments)
        )
        if run.status != 0:
            raise MreduceError(
                f"pip cannot install {requirement}. Check the network and the free space in "
                f"{str(get_cache_directory())!r}, and run the same command again.\n"
                f"{format_output_excerpt(run.output, 6)}"
            )
        if not target.exists():  # Another run may have been quicker.
            site.rename(target)


def _start_pip(session: Session, timeout: float, python: str, *arguments: str) -> Future[Run]:
    """Starts a pip command that considers only the wheels for the Python version `python`."""
    if "pip" in get_current_environment().modules:
        pip = [sys.executable, "-I", "-m", "pip"]
    elif uv := shutil.which("uv"):
        pip = [uv, "tool", "run", "--python", sys.executable, "pip"]
    elif (other := programs.find_python_environment(None)) and "pip" in other.modules:
        pip = [str(other.executable), "-I", "-m", "pip"]
    else:
        raise UsageError(
            "releases are fetched by pip or uv. Install one, or list builds with --bin."
        )
    argv = [*pip, "--disable-pip-version-check", "--no-input", *arguments]
    argv += [f"--python-version={python}", "--only-binary=:all:"]
    return session.submit(session.scratch.run, argv, session.create_limits(timeout))
