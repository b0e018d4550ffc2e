"""Runs commands within limits, each in a directory of its own, here or on a worker.

`runner.py` defines `Runner`. `local.py` is the one for this machine, and `remote.py` serves a
cluster. Each test gets a `Workdir`, with the copy of the working directory that `directory_copy.py`
plans. `process.py` runs one program, under the limit of `memory.py`, and `shell_steps.py` reads
which step of a shell line failed. `launches.py` sees the compilers that a script starts.

`input_backup.py` protects the input, `interference.py` keeps apart the runs that share a file, and
`sandbox.py` confines an untrusted command. `scratch.py`, `cleanup_process.py` and `removal.py`
clean up.
"""
