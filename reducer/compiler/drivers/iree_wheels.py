"""IREE's packages on PyPI, and what its tools say of their version."""

import re

COMPILER, RUNTIME = "iree-base-compiler", "iree-base-runtime"
TOOLS = ("iree-compile", "iree-opt")
PYTHON_OF_OLD_RELEASES = "3.12"  # Each release from 2.9.0 on has a wheel for this version.
MEGABYTES = 350  # of one installed release, roughly
_VERSION = re.compile(r"IREE compiler version (\d+\.\d+\.\d+)\S*(?: @ (\w+))?")


def parse_release_version(version_text: str) -> str | None:
    """The release that `--version` names. A release still calls itself a candidate there."""
    match = _VERSION.search(version_text)
    return match[1] if match else None


def format_github_compare_url(older: str, newer: str) -> str | None:
    """The address of the commits between two builds, given what their `--version` says."""
    ends = [_VERSION.search(text) for text in (older, newer)]
    commits = [end[2] for end in ends if end and end[2]]
    if len(commits) < 2:
        return None
    return f"https://github.com/iree-org/iree/compare/{commits[0][:12]}...{commits[1][:12]}"
