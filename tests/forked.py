"""Runs mreduce in a fork of a process that has already imported it.

Importing mreduce takes longer than most of the reductions in these tests.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from reducer.cli.main import main

_CONTEXT = multiprocessing.get_context("forkserver")
_READ_AT_START = ("PYTHON", "LC_", "LANG")  # An interpreter reads these variables only once.
_at_start = {}


def start_server():
    _at_start.update(_get_settings())
    _CONTEXT.set_forkserver_preload(
        ["reducer.cli.main", "reducer.cli.dispatch", "reducer.cli.reduce", "reducer.cli.numeric", "reducer.cli.triage"]
    )
    multiprocessing.forkserver.ensure_running()


def can_fork_server():
    return _get_settings() == _at_start


def _get_settings():
    return {name: value for name, value in os.environ.items() if name.startswith(_READ_AT_START)}


def run_mreduce(arguments):
    readers, writers = zip(_CONTEXT.Pipe(duplex=False), _CONTEXT.Pipe(duplex=False), strict=True)
    child = _CONTEXT.Process(target=_main, args=(arguments, dict(os.environ), os.sched_getaffinity(0), writers))
    child.start()
    for writer in writers:
        writer.close()
    with ThreadPoolExecutor(2) as pool:
        outputs = pool.map(_read_pipe, readers)
        child.join(600)
        child.kill()
        return subprocess.CompletedProcess(arguments, child.exitcode, *outputs)


def _read_pipe(pipe):
    with pipe, open(pipe.fileno(), errors="replace", closefd=False) as stream:
        return stream.read()


def _main(arguments, environment, cores, writers):
    os.environ.clear()
    os.environ.update(environment)
    os.sched_setaffinity(0, cores)
    for descriptor, writer in enumerate(writers, 1):
        os.dup2(writer.fileno(), descriptor)
        writer.close()
    sys.argv[:] = ["mreduce", *arguments]
    main()
