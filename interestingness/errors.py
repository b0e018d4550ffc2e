"""Errors that are the user's to fix. Each message names the cause and the fix."""


class MreduceError(Exception):
    """The base of every error that mreduce reports without a traceback."""

    exit_code = 2


class UsageError(MreduceError):
    """Wrong usage, or an input that cannot be read."""


class NotReproducedError(MreduceError):
    """The input does not show the failure."""

    exit_code = 1


def format_output_excerpt(output: str, max_lines: int = 20, max_width: int = 200) -> str:
    """Returns the start of a program's output, indented to sit under a message."""
    rows = output.strip().splitlines()
    excerpt_rows = [f"  | {row[:max_width]}" for row in rows[:max_lines]]
    if len(rows) > max_lines:
        excerpt_rows.append(f"  | ... {len(rows) - max_lines} more lines")
    return "\n".join(excerpt_rows) or "  | (no output)"
