"""The entry point. It imports little, so that Ctrl-C is handled from the first moment."""

import contextlib
import gc
import os
import signal
import sys

INTERRUPTED = 130
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def main() -> None:
    try:
        try:
            for number in _SIGNALS:
                is_nohup = number == signal.SIGHUP and signal.getsignal(number) == signal.SIG_IGN
                signal.signal(number, signal.SIG_IGN if is_nohup else signal.default_int_handler)
            _attach_closed_stdio_to_devnull()
            # Programs are graphs of many small objects, which the collector would scan all day.
            gc.set_threshold(1_000_000, 2, 2)
            # A worker that starts or ends a test would wait 5 ms for the lock at each system call.
            sys.setswitchinterval(0.0002)
            from reducer import framework_server

            with framework_server.prestart_server_for_torch_input("".join(sys.argv[1:2])):
                from reducer.cli import dispatch

                status = dispatch.run(sys.argv[1:])
        finally:
            for number in _SIGNALS:
                signal.signal(number, signal.SIG_IGN)
    except KeyboardInterrupt:
        status = INTERRUPTED
        with contextlib.suppress(OSError):
            os.write(2, b"mreduce: interrupted\n")
    gc.freeze()  # or the exit spends its time on collecting the ops of every program
    sys.exit(status)


def _attach_closed_stdio_to_devnull() -> None:
    """Or the first files to be opened would take their numbers, and get what is printed."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
