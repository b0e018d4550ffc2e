"""Confines a process with Landlock (`man 7 landlock`), which needs no privilege."""

import contextlib
import ctypes
import functools
import os
import re
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from interestingness.platforms.portable import Process, SandboxPolicy, Spawn

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # the same on every architecture
_GET_VERSION = _PATH_BENEATH = 1
_SET_NO_NEW_PRIVS = 38
_EXECUTE, _WRITE_FILE, _REFER, _TRUNCATE = 1, 1 << 1, 1 << 13, 1 << 14
_CHANGE_DIRECTORY = 0x1FF0  # removing entries, and creating each kind of file
_TCP = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11
_LOADER = re.compile(rb"/[\w/.+-]*/ld-[\w.-]+(?=\0)")  # A program names it in its first page.

_libc = ctypes.CDLL(None, use_errno=True)


@functools.cache
def get_abi_version() -> int:
    """Returns a negative number if the kernel has no Landlock, or if it is disabled."""
    return int(_libc.syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _GET_VERSION))


def spawn_sandboxed(spawn: Spawn, policy: SandboxPolicy) -> Process:
    """A thread cannot leave its sandbox, so `spawn` runs in one that ends afterwards."""
    with ThreadPoolExecutor(1) as thread:
        thread.submit(_sandbox_current_thread, policy).result()
        return thread.submit(spawn).result()


def _sandbox_current_thread(policy: SandboxPolicy) -> None:
    version = get_abi_version()
    write_file = _WRITE_FILE | (_TRUNCATE if version >= 3 else 0)
    write_directory = write_file | _CHANGE_DIRECTORY | (_REFER if version >= 2 else 0)
    handled = struct.pack(
        "QQQ",
        _EXECUTE | write_directory,
        _TCP if version >= 4 else 0,
        _SIGNALS_AND_ABSTRACT_SOCKETS if version >= 6 else 0,
    )
    ruleset = _invoke_syscall(_CREATE_RULESET, handled, ctypes.c_size_t(len(handled)), 0)
    try:
        for path in policy.writable:
            _add_path_rule(ruleset, path, write_directory if path.is_dir() else write_file)
        for path in {
            *policy.executable,
            *filter(None, map(_find_dynamic_loader, policy.executable)),
        }:
            _add_path_rule(ruleset, path, _EXECUTE)
        _libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        _invoke_syscall(_RESTRICT_SELF, ruleset, 0)
    finally:
        os.close(ruleset)


@functools.cache
def _find_dynamic_loader(program: Path) -> Path | None:
    """Starting a dynamically linked program also executes its loader."""
    with contextlib.suppress(OSError), program.open("rb") as file:
        if loader := _LOADER.search(file.read(4096)):
            return Path(os.fsdecode(loader.group()))
    return None


def _add_path_rule(ruleset: int, path: Path, access: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        descriptor = os.open(path, os.O_PATH)
        try:
            _invoke_syscall(
                _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", access, descriptor), 0
            )
        finally:
            os.close(descriptor)


def _invoke_syscall(number: int, *arguments: object) -> int:
    if (result := int(_libc.syscall(number, *arguments))) < 0:
        raise OSError(ctypes.get_errno(), f"Landlock: {os.strerror(ctypes.get_errno())}")
    return result
