"""A real Dask cluster, on loopback."""

import contextlib
import os
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from reducer.session.cluster import MIN_SHARED_BYTES, Cluster

from support import INDEX, build_op_chain, count_ops, list_processes_under, load_json, run_mreduce, start_mreduce, wait_until, write_script


@contextlib.contextmanager
def run_in_background(*argv, **options):
    with subprocess.Popen(
        ["dask", *map(str, argv), "--host", "127.0.0.1", "--no-dashboard"], stderr=subprocess.DEVNULL, **options
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture
def cluster(tmp_path):
    """Its address, and a function that adds a worker in a directory of its own."""
    import distributed

    with contextlib.ExitStack() as processes:
        file = tmp_path / "scheduler.json"
        processes.enter_context(run_in_background("scheduler", "--port", 0, "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        address = load_json(file)["address"]
        client = processes.enter_context(distributed.Client(address))

        def add_worker(**env):
            count = len(client.nthreads())
            flags = ["--nthreads", 1, "--no-nanny", "--dashboard-address", "127.0.0.1:0"]
            worker = processes.enter_context(run_in_background("worker", address, *flags, cwd=tmp_path, env={**os.environ, **env}))
            client.wait_for_workers(count + 1, 120)
            return worker

        yield address, add_worker


@pytest.mark.slow
def test_the_result_is_that_of_a_local_run_although_a_worker_dies(cluster, tmp_path, scratch):
    address, add_worker = cluster
    doomed, _ = add_worker(WORKER="doomed"), add_worker(WORKER="lasting")
    log = tmp_path / "workers"
    Path("pattern").write_text("requires all operands\n")
    test = write_script("test.sh", f'echo "$WORKER" >> {log}; torch-mlir-opt "$1" {INDEX.command[2]} 2>&1 | grep -qf pattern')
    run_mreduce(INDEX.input, "-o", "local.mlir", "--test", test, "--match", "")
    with start_mreduce(INDEX.input, "-o", "remote.mlir", "--test", test, "--match", "", "--scheduler", address) as child:
        wait_until(lambda: log.read_text().count("doomed") >= 3 or child.poll() is not None)
        doomed.kill()
        assert child.wait() == 0, child.stderr.read()
    assert Path("remote.mlir").read_text() == Path("local.mlir").read_text()
    assert log.read_text().count("doomed") >= 3 and log.read_text().endswith("lasting\n")
    wait_until(lambda: not list_processes_under(scratch))


@pytest.mark.slow
def test_triage_runs_on_workers_and_rejects_another_compiler(cluster, tmp_path):
    address, add_worker = cluster
    add_worker()
    Path("zoo").mkdir()
    Path("zoo/bad.mlir").write_bytes(INDEX.input.read_bytes())
    Path("zoo/good.mlir").write_text(build_op_chain(2))
    run_mreduce("triage", "zoo", "-o", "out", "--scheduler", address, "--", *INDEX.command)
    (group,) = load_json("out/triage.json")["groups"]
    assert group["files"] == ["zoo/bad.mlir"] and INDEX.is_failing_on(group["reproducer"])

    Path("old").mkdir()
    write_script("old/torch-mlir-opt", "echo LLVM version 9")
    add_worker(PATH=f"{Path('old').resolve()}:{os.environ['PATH']}")
    log = run_mreduce(INDEX.input, "-o", "out.mlir", "--scheduler", address, "--", *INDEX.command, status=2).stderr
    assert "has LLVM version 9 for torch-mlir-opt" in log


def test_scheduler_without_mreduce_is_rejected(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.modules['interestingness'] = None")
    file, env = tmp_path / "scheduler.json", {**os.environ, "PYTHONPATH": str(tmp_path)}
    with run_in_background("scheduler", "--port", 0, "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file, env=env):
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        log = run_mreduce(INDEX.input, "-o", "out.mlir", "--scheduler", load_json(file)["address"], "--", *INDEX.command, status=2).stderr
    assert "the scheduler lacks mreduce" in log


@pytest.mark.slow
def test_unreachable_scheduler_is_reported():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused.getsockname()[1]}"
        assert "cannot reach a Dask scheduler" in run_mreduce(INDEX.input, "--scheduler", address, "--", *INDEX.command, status=2).stderr


@pytest.mark.slow
def test_a_numeric_run_compiles_on_the_workers(cluster, tmp_path):
    address, add_worker = cluster
    add_worker(WORKER="remote")
    log = tmp_path / "workers"
    compiler = write_script("my-compile", f'[ $# = 1 ] || echo "$WORKER" >> {log}; exec iree-compile "$@"')
    Path("in.mlir").write_text(build_op_chain(2, ["math.sqrt"]).replace("math.exp", "arith.negf", 1).replace("f32", "tensor<2xf32>"))
    flags = ["--nan", "--input", "2xf32=1,4", "--opt", "iree-opt", "--passes", "cut", "--scheduler", address]
    run_mreduce(
        "numeric", "in.mlir", *flags, "--compile", f"{Path(compiler).resolve()} {{}} --iree-hal-target-backends=vmvx", replays=False
    )
    assert count_ops("in.reduced.mlir") == 3 and np.load("in.reduced.inputs/arg0.npy").max() < 0
    assert set(log.read_text().splitlines()) == {"remote"}


def test_weights_are_sent_once():
    class Client(list):
        def register_plugin(self, plugin, name):
            self.append((name, plugin))

    cluster = Cluster(client := Client())
    first, second = (b"0x" + digit * MIN_SHARED_BYTES for digit in (b"1", b"2"))
    for text in (b'a "%b" b "%b", "c"' % (first, second), b'"%b""%b"' % (second, first), second, b'"'):
        parts = cluster.split_and_upload_weights(text)
        assert b"".join(p if isinstance(p, bytes) else dict(client)[p[0]].data[p[1]] for p in parts) == text
        assert sum(map(len, parts)) < 100
    assert len(client) == 1
