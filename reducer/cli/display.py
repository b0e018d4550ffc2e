"""Shows progress on stderr: live on a terminal, plain lines elsewhere."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterator
from typing import override

from reducer.emit.plurals import format_counted_noun
from reducer.session.session import Listener

QUIET_SECONDS = 1.0  # between plain progress lines
HEARTBEAT_SECONDS = 15.0
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def escape_control_characters(text: str) -> str:
    """Escapes control characters: file names and diagnostics must not drive the terminal."""
    text = text.encode(errors="backslashreplace").decode()
    return _CONTROL.sub(lambda match: f"\\x{ord(match.group()):02x}", text)


def print_to_stderr(text: str) -> None:
    """Prints to stderr. A closed terminal or pipe must not cost the result."""
    try:
        print(text, file=sys.stderr, flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def format_status_line(activity: str, op_count: int | None, test_count: int) -> str:
    size = "" if op_count is None else f"{format_counted_noun(op_count, 'op')}, "
    return f"{size}{format_counted_noun(test_count, 'test')}: {escape_control_characters(activity)}"


class PlainDisplay(Listener):
    def __init__(self) -> None:
        self._started = self._last_print_time = time.monotonic()
        self._op_count: int | None = None

    @override
    def note(self, label: str, text: str) -> None:
        print_to_stderr(f"{label:>10}  {escape_control_characters(text)}")

    @override
    def report_progress(self, activity: str, op_count: int | None, test_count: int) -> None:
        now = time.monotonic()
        if now - self._last_print_time > (
            HEARTBEAT_SECONDS if op_count == self._op_count else QUIET_SECONDS
        ):
            self._last_print_time, self._op_count = now, op_count
            self.note(
                f"{now - self._started:.1f} s", format_status_line(activity, op_count, test_count)
            )


class LiveDisplay(Listener):
    def __init__(self) -> None:
        # Here, since importing rich takes as long as a few tests.
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        text, console = TextColumn("{task.description}", markup=False), Console(stderr=True)
        columns = (SpinnerColumn(), TimeElapsedColumn(), text)
        self.live = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        self._task = self.live.add_task("starting", total=None)

    @override
    def note(self, label: str, text: str) -> None:
        from rich.text import Text

        style = "bold yellow" if label in ("warning", "flaky") else "bold cyan"
        line = Text.assemble((f"{label:>10}  ", style), escape_control_characters(text))
        self.live.console.print(line, soft_wrap=True)

    @override
    def report_progress(self, activity: str, op_count: int | None, test_count: int) -> None:
        self.live.update(self._task, description=format_status_line(activity, op_count, test_count))

    @contextlib.contextmanager
    @override
    def pause(self) -> Iterator[None]:
        self.live.stop()
        yield
        self.live.start()


@contextlib.contextmanager
def open_display() -> Iterator[Listener]:
    if not sys.stderr.isatty():
        yield PlainDisplay()
        return
    listener = LiveDisplay()
    with listener.live:
        yield listener
