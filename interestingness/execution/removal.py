"""Removes what a test has left behind."""

import contextlib
import os
import shutil


def remove_path(path: str) -> None:
    """Removes a file or a tree, also one whose directories a test has locked."""
    if os.path.islink(path) or not os.path.isdir(path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        _make_directories_writable(path)
        shutil.rmtree(path)


def _make_directories_writable(tree: str) -> None:
    os.chmod(tree, 0o700)
    for parent, names, _ in os.walk(tree):
        for directory in (os.path.join(parent, name) for name in names):
            if not os.path.islink(directory):
                os.chmod(directory, 0o700)
