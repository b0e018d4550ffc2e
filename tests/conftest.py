import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

pytest.register_assert_rewrite("replay", "support")
import forked  # noqa: E402
import support  # noqa: E402

SYSTEM_TMPDIR = tempfile.gettempdir()
os.environ["MREDUCE_STRICT"] = "1"
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or each of hundreds of runs compiles mreduce anew
hypothesis.settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def path(tmp_path_factory):
    """A PATH with the compilers that were installed for the tests, and no others."""
    directory = tmp_path_factory.mktemp("bin")
    for name, program in support.SYSTEM_PROGRAMS.items():
        (directory / name).symlink_to(program)
    os.environ["PATH"] = f"{support.SCRIPTS}{os.pathsep}{directory}"


@pytest.fixture(autouse=True, scope="session")
def fork_server():
    forked.start_server()


@pytest.fixture(autouse=True, scope="session")
def check_cases_unchanged():
    """A result that one test leaves beside a case would get in the way of another."""
    before = set(support.CASES.glob("*/*"))
    yield
    assert set(support.CASES.glob("*/*")) == before


@pytest.fixture(scope="session")
def binaries(tmp_path_factory):
    directory = tmp_path_factory.mktemp("binaries")
    for name in ("iree-compile", "iree-opt", "iree-run-module", "torch-mlir-opt"):
        (directory / name).symlink_to(support.resolve_native(name))
    return directory


@pytest.fixture(autouse=True)
def without_launchers(path, binaries, request, monkeypatch):
    """A wheel starts each tool through Python, which takes longer than most of these compiles."""
    if request.node.get_closest_marker("launchers"):
        monkeypatch.setattr(forked, "can_fork_server", lambda: False)
    else:
        monkeypatch.setenv("PATH", str(binaries), prepend=os.pathsep)


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Each test runs in an empty directory. Returns the one where mreduce keeps its scratch space."""
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    # A socket's path is short, so lit cannot start its workers in a TMPDIR as long as `tmp_path`.
    # The cleanup process of a killed mreduce may still be at work when the test ends.
    with tempfile.TemporaryDirectory(dir=SYSTEM_TMPDIR, ignore_cleanup_errors=True) as directory:
        monkeypatch.setenv("TMPDIR", directory)
        yield Path(directory)


@pytest.fixture
def one_core(worker_id):
    """For tests that mostly wait for a compiler. Where each core has a test, guessing ahead only wastes time."""
    cores = sorted(os.sched_getaffinity(0))
    if worker_id != "master":
        os.sched_setaffinity(0, [cores[int(worker_id.removeprefix("gw")) % len(cores)]])
    yield
    os.sched_setaffinity(0, cores)


@pytest.fixture(params=["linux", "portable"])
def each_platform(request, monkeypatch):
    monkeypatch.setenv("MREDUCE_PLATFORM", request.param)
