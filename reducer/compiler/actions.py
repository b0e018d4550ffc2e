"""MLIR's action log and debug counter, which show and limit the patterns that a pass applies."""

import contextlib
import os
import re
import threading
import tty
from collections.abc import Iterator
from dataclasses import dataclass

from interestingness.commands.command import NO_THREADS_FLAG

LOG_FLAG = "--log-actions-to"
MAX_LOG_BYTES = 1 << 24  # Patterns that never converge would log without end.
_EVENT = re.compile(r"^\[thread [^\]\n]*\] (?:begins \(.*?\) Action `?(.*)|completed .*)$", re.M)
_PATTERN = re.compile(r"apply-pattern pattern: (.*?) \((?![\w ]+\)::)(.*?) ?(?:\)`)?$")
_NAMESPACE = re.compile(r"(?:\(anonymous namespace\)|\{anonymous\}|\w+)::")
_OP_NAME = re.compile(r'(?:^|= )"?([\w$]+(?:\.[\w$]+)*)(?:(?: |"\(.*?\bname = )"([\w.]+)")?')


@dataclass(frozen=True)
class PatternApplication:
    """One pattern that was tried on one op. It may have declined."""

    pattern: str  # It is empty for a pattern that is written as a function.
    op: str  # as the log prints it

    @property
    def op_names(self) -> tuple[str, ...]:
        """The op's name, and then that of the op which it wraps, if it does."""
        match = _OP_NAME.search(self.op.partition(" = ")[2] if self.op[:1] == "%" else self.op)
        return tuple(filter(None, match.groups())) if match else ("an op",)


@dataclass(frozen=True)
class ActionLog:
    applications: list[PatternApplication]  # in the order in which the debug counter counts them
    # outermost first: an index of `applications`, or another action's text
    unfinished: list[int | str]

    @property
    def ends_inside_pass(self) -> bool:
        """Whether the log ends inside a pass. The verifier runs between passes."""
        return bool(self.unfinished) and "PassAdaptor" not in str(self.unfinished[-1])


def parse_action_log(log: str) -> ActionLog:
    actions = ActionLog([], [])
    for begun in _EVENT.findall(log):
        if not begun:
            del actions.unfinished[-1:]
        elif pattern := _PATTERN.match(begun):
            actions.unfinished.append(len(actions.applications))
            actions.applications.append(
                PatternApplication(_NAMESPACE.sub("", pattern[1]), pattern[2])
            )
        else:
            actions.unfinished.append(begun)
    return actions


def get_pattern_limit_flags(count: int) -> tuple[str, str]:
    """The flags under which an opt tool tries only the first `count` patterns."""
    return NO_THREADS_FLAG, f"--mlir-debug-counter=apply-pattern-count={count}"


@contextlib.contextmanager
def capture_action_log(log: bytearray) -> Iterator[tuple[str, str]]:
    """Yields the flags that make a tool log its actions. `log` has them once the block has ended.

    They go through a terminal. LLVM would buffer a file or a pipe, and lose the end in a crash.
    """
    read_descriptor, write_descriptor = os.openpty()
    tty.setraw(write_descriptor)

    def read_log() -> None:
        with contextlib.suppress(OSError):  # Linux raises this once the other end is closed.
            while chunk := os.read(read_descriptor, 1 << 16):
                log.extend(chunk if len(log) < MAX_LOG_BYTES else b"")

    reader = threading.Thread(target=read_log, daemon=True)
    reader.start()
    try:
        yield NO_THREADS_FLAG, f"{LOG_FLAG}={os.ttyname(write_descriptor)}"
    finally:
        os.close(write_descriptor)
        reader.join()
        os.close(read_descriptor)
