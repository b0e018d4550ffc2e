"""Follows a process tree with ptrace (`man 2 ptrace`), and reports each program that it starts.

A process stops only after a fork or an exec, and at a signal. No system call waits for the tracer,
so none can be interrupted on its account. If the tracer dies, the processes run on untraced.
"""

import contextlib
import ctypes
import errno
import functools
import os
import platform
import re
import signal
import struct
import threading
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from interestingness.platforms.portable import ExecListener, Recording, Spawn, TracedProcess

_PEEK_USER, _POKE_USER, _CONTINUE, _DETACH, _SYSCALL = 3, 6, 7, 17, 24
_GET_SIGINFO, _SEIZE, _LISTEN, _GET_SYSCALL_INFO = 0x4202, 0x4206, 0x4208, 0x420E
_OPTIONS = 0b11111  # Mark system call stops, and follow fork, vfork, clone and exec.
_EVENT_EXEC, _EVENT_STOP = 4, 128
_SYSCALL_STOP, _SYSCALL_ENTRY = signal.SIGTRAP | 0x80, 1
_WAIT_FOR_OWN_TRACEES = 0x40000000 | 0x20000000  # __WALL and __WNOTHREAD
_IS_X86 = platform.machine() == "x86_64"
_READ = 0 if _IS_X86 else 63  # Newer architectures share one table of system calls.
_RAX, _ORIG_RAX, _ERESTARTNOHAND = 80, 120, 514
_DESCRIPTOR_PATH = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
# A process has only one tracer. Debuggers need that place, and so does LeakSanitizer at exit.
_NEEDS_PTRACE = re.compile(rb"\0(ptrace|__asan_init|__lsan_\w+|lib[al]san\.so[.\d]*)\0")

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.restype = ctypes.c_long
_libc.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)


def spawn_traced(spawn: Spawn, listener: ExecListener) -> TracedProcess:
    """All requests must come from one thread, which therefore attaches before the child's exec."""
    (pid_reader, pid_writer), (gate_reader, gate_writer) = os.pipe(), os.pipe()
    is_traced: Future[bool] = Future()
    status: Future[int | None] = Future()

    def wait_for_tracer() -> None:
        os.write(pid_writer, b"%d" % os.getpid())
        os.read(gate_reader, 1)

    def trace() -> None:
        with open(pid_reader, "rb", 0) as reader, open(gate_writer, "wb", 0) as gate:
            pid = int(reader.read(32) or -1)
            is_traced.set_result(_libc.ptrace(_SEIZE, pid, None, _OPTIONS) == 0)
            with contextlib.suppress(BrokenPipeError):
                gate.write(b".")
        try:
            status.set_result(_Tracer(listener).run(pid))
        except Exception as error:  # The end of this thread detaches every process.
            status.set_exception(error)

    threading.Thread(target=trace, daemon=True).start()
    try:
        process = spawn(preexec_fn=wait_for_tracer)
    finally:
        os.close(pid_writer)
        os.close(gate_reader)

    def wait() -> int:
        process.returncode = status.result()
        return process.wait()

    return TracedProcess(process, wait, is_traced.result())


@dataclass
class _Stream:
    """An input that can be read only once. It is copied from the buffers of the process's reads."""

    identity: os.stat_result
    buffer_address: int | None = None  # of the read that is under way


class _Tracer:
    def __init__(self, listener: ExecListener) -> None:
        self._listener = listener
        self._recordings: dict[int, Recording] = {}
        self._streams: dict[int, _Stream] = {}
        self._to_detach: set[int] = set()

    def run(self, root: int) -> int | None:
        """Returns the exit status of `root`, or None if that is not traced to its end."""
        with contextlib.suppress(ChildProcessError):
            while True:
                pid, status = os.waitpid(-1, _WAIT_FOR_OWN_TRACEES)
                if os.WIFSTOPPED(status):
                    self._handle_stop(pid, status >> 16, os.WSTOPSIG(status))
                    continue
                self._handle_exit(pid, has_succeeded=status == 0)
                if pid == root:
                    return os.waitstatus_to_exitcode(status)
        return None

    def _handle_stop(self, pid: int, event: int, signal_number: int) -> None:
        if event == _EVENT_STOP and signal_number != signal.SIGTRAP:  # job control, as by Ctrl-Z
            _libc.ptrace(_LISTEN, pid, None, None)
            return
        is_signal = not event and signal_number != _SYSCALL_STOP
        with contextlib.suppress(OSError):  # The process has been killed, or is not readable.
            if event == _EVENT_EXEC:
                self._handle_exec(pid)
            elif is_signal:
                self._handle_signal(pid, signal_number)
            elif not event:
                self._handle_syscall(pid)
        request = _SYSCALL if pid in self._streams else _CONTINUE
        if pid in self._to_detach and pid not in self._streams:
            self._to_detach.remove(pid)
            request = _DETACH
        _libc.ptrace(request, pid, None, signal_number if is_signal else 0)

    def _handle_exec(self, pid: int) -> None:
        process = Path(f"/proc/{pid}")
        preloads_asan = re.search(rb"LD_PRELOAD=[^\0]*asan", (process / "environ").read_bytes())
        if preloads_asan or _program_uses_ptrace((process / "exe").readlink()):
            self._to_detach.add(pid)
        if (recording := self._listener(pid)) is None:
            return
        self._recordings[pid], name = recording, recording.input_name
        descriptor = _DESCRIPTOR_PATH.fullmatch(
            "/dev/fd/0" if name in ("-", "/dev/stdin") else name
        )
        path = process / "fd" / descriptor[1] if descriptor else process / "cwd" / name
        if name != "-" and path.is_file():
            recording.copy_input(path)
        else:
            self._streams[pid] = _Stream(path.stat())

    def _handle_syscall(self, pid: int) -> None:
        stream, info = self._streams[pid], ctypes.create_string_buffer(88)
        _libc.ptrace(_GET_SYSCALL_INFO, pid, len(info), info)
        kind, number_or_result, descriptor, address = struct.unpack_from("B23xqqQ", info)
        if kind == _SYSCALL_ENTRY:
            stream.buffer_address = None
            if number_or_result == _READ:
                file = os.stat(f"/proc/{pid}/fd/{descriptor}")
                stream.buffer_address = address if os.path.samestat(file, stream.identity) else None
        elif stream.buffer_address and number_or_result == 0:
            del self._streams[pid]
        elif stream.buffer_address and number_or_result > 0:
            with open(f"/proc/{pid}/mem", "rb", 0) as memory:
                data = os.pread(memory.fileno(), number_or_result, stream.buffer_address)
            self._recordings[pid].append_input(data)

    def _handle_signal(self, pid: int, signal_number: int) -> None:
        # A tracee also gets the signals that it ignores, and those would end `epoll_wait` with
        # EINTR. With this result, the kernel restarts the call unless a handler runs.
        if _IS_X86 and _libc.ptrace(_PEEK_USER, pid, _RAX, None) == -errno.EINTR:
            if _libc.ptrace(_PEEK_USER, pid, _ORIG_RAX, None) >= 0:
                _libc.ptrace(_POKE_USER, pid, _RAX, -_ERESTARTNOHAND)
        if signal_number == signal.SIGCHLD:  # Only its parent learns how a detached process ends.
            info = ctypes.create_string_buffer(128)
            _libc.ptrace(_GET_SIGINFO, pid, None, info)
            code, child, status = struct.unpack_from("8xi4xi4xi", info)
            if code in (os.CLD_EXITED, os.CLD_KILLED, os.CLD_DUMPED):
                self._handle_exit(child, has_succeeded=status == 0)

    def _handle_exit(self, pid: int, has_succeeded: bool) -> None:
        self._streams.pop(pid, None)
        self._to_detach.discard(pid)
        if recording := self._recordings.pop(pid, None):
            recording.finish(has_succeeded)


@functools.cache
def _program_uses_ptrace(program: Path) -> bool:
    with contextlib.suppress(OSError, ELFError), program.open("rb") as file:
        names = ELFFile(file).get_section_by_name(".dynstr")
        return bool(names and _NEEDS_PTRACE.search(names.data()))
    return False
