"""A small process that cleans up after a reduction, also after one that got SIGKILL.

It waits for its standard input to close. Then it kills the processes that have the reduction's
marker in their environment, restores the input if a test has changed it, and removes the scratch
directory. It runs as a script, so that it starts without importing the package.
"""

import contextlib
import os
import sys

MARKER_VARIABLE = "MREDUCE_SCRATCH"
KILL_TIMEOUT_SECONDS = 1  # A killed process may still finish the write that it is in.


def kill_processes_and_remove_scratch(scratch: str, alias: str) -> None:
    from pathlib import Path

    import psutil

    from interestingness.execution import input_backup, removal

    killed: set[psutil.Process] = set()
    while True:
        marked = [
            process
            for process in psutil.process_iter(["environ"])
            if (process.info["environ"] or {}).get(MARKER_VARIABLE) == scratch
            and process not in killed
        ]
        if not marked:
            break
        for process in marked:
            killed.add(process)
            with contextlib.suppress(psutil.Error):
                process.kill()
    backups = input_backup.find_backups(Path(scratch))
    psutil.wait_procs(killed, timeout=KILL_TIMEOUT_SECONDS if backups else 0)
    with contextlib.suppress(OSError):
        if alias != scratch:
            os.unlink(alias)
    with contextlib.suppress(OSError):
        for backup in backups:
            backup.restore_if_changed()  # If this fails, the backups stay.
        removal.remove_path(scratch)


if __name__ == "__main__":
    if not os.read(0, 1):  # a byte means that the owner has cleaned up itself
        kill_processes_and_remove_scratch(*sys.argv[1:])
