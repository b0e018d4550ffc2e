"""Keeps the user's directories and the input's own names out of text that is meant to be sent."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from interestingness import Failure, Run
from interestingness.failures import diagnostic
from interestingness.failures.crash import Crash
from interestingness.failures.diagnostic import Diagnostic

# An absolute path starts a word or a quotation. `"$work"/a/b`, `#!/bin/sh` and a URL are none.
_START = r"""(?<![\w.!/}~-])(?<!\w["'])(?!/dev/)"""
_DIRECTORIES = re.compile(rf"""{_START}(?<!:(?=//))/(?:[^\s/"':]+/)+""")


def redact_paths(text: str, arguments: Iterable[str] = ()) -> str:
    """Shortens each absolute path to its last name.

    The directories of the paths in a command's `arguments` go whole, even with spaces in their
    names.
    """
    paths = (
        argument[argument.index("/") :]
        for argument in arguments
        if re.match(r"([^/]*[=@])?/", argument)
    )
    directories = {os.getcwd(), str(Path.home()), *map(os.path.dirname, paths)}
    for directory in sorted(directories - {"/"}, key=len, reverse=True):
        text = re.sub(f"{_START}{re.escape(directory)}/", "/_/", text)
    return _DIRECTORIES.sub("", text)


def get_redacted_summary(failure: Failure, run: Run) -> str:
    """The failure as this run of the result words it. The first run may quote the whole model."""

    def redact_diagnostic(error: Diagnostic) -> Diagnostic:
        same = (
            candidate
            for candidate in diagnostic.parse_errors(run, error.subject_parser)
            if candidate == error
        )
        return next(same, replace(error, text=error.message))

    if isinstance(failure, Diagnostic):
        failure = redact_diagnostic(failure)
    elif isinstance(failure, Crash) and failure.error:
        failure = replace(failure, error=redact_diagnostic(failure.error))
    return redact_paths(failure.summary)
