"""The options and the closing summary that several commands have."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from interestingness.commands.command import FILE_PLACEHOLDER, format_shell_command
from reducer.cli.display import PlainDisplay, escape_control_characters, print_to_stderr
from reducer.emit.plurals import format_counted_noun
from reducer.finding import Finding

type Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]
MAX_PRINTED_BYTES = 6000  # a longer result would scroll the summary away
MIN_MEMORY_BYTES = 1 << 10  # A smaller number most likely lacks its unit.
SETTINGS = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _parse_size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    import humanfriendly  # here, since most runs give no size

    try:
        size = int(humanfriendly.parse_size(text, binary=True))
    except humanfriendly.InvalidSize:
        size = 0
    if size < MIN_MEMORY_BYTES:
        raise click.BadParameter("write it like 500M or 4G")
    return size


def _parse_duration(_: click.Context, __: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    import pytimeparse2  # here, since most runs give no time

    seconds = pytimeparse2.parse(text)
    if not isinstance(seconds, int | float):
        raise click.BadParameter("write it like 90, 90s, 5m or 1h30m")
    return float(seconds)


def _parse_comma_separated_names(
    _: click.Context, __: click.Parameter, lists: tuple[str, ...]
) -> tuple[str, ...]:
    return tuple(name.strip() for text in lists for name in text.split(",") if name.strip())


def _combine_decorators(*decorators: Decorator) -> Decorator:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def option(names: str, help: str, **kwargs: Any) -> Decorator:
    """`names` has the flags, then the metavar if there is a value, as in `-j --jobs N`."""
    flags = names.split()
    kwargs |= {"is_flag": True} if flags[-1].startswith("-") else {"metavar": flags.pop()}
    return click.option(*flags, help=help, **kwargs)


effort_options = _combine_decorators(
    option("-j --jobs N", "Run this many tests at once (default: the cores, up to 8).", type=int),
    option(
        "--timeout TIME",
        "Stop one test after this long (default: learned from the runs).",
        callback=_parse_duration,
    ),
    option(
        "--time-limit TIME",
        "Deliver what there is after this long: 90, 5m, 1h30m.",
        callback=_parse_duration,
    ),
    option(
        "--memory-limit SIZE",
        "Stop a test that holds more memory than this: 500M, 4G.",
        callback=_parse_size,
    ),
    option(
        "--passes only_passes A,B",
        "Run only these reduction passes; see `mreduce passes`.",
        multiple=True,
        callback=_parse_comma_separated_names,
    ),
    option(
        "--skip-passes skipped_passes A,B",
        "Leave these reduction passes out.",
        multiple=True,
        callback=_parse_comma_separated_names,
    ),
)
search_options = _combine_decorators(
    effort_options,
    option("--scheduler ADDRESS", "Run the tests on this Dask cluster."),
    option("--opt TOOL", "The X-opt that reads, verifies and prints the IR."),
    option("--keep-signature", "Leave the entry function's arguments and results alone."),
    option("--opset N", "Convert an .onnx input to this (default: 17, if it is older).", type=int),
    option("--trust-model", "Load a .pt2 input, although that can run code from it."),
    option("--resume", "Continue a stopped run."),
)

rerun_options = _combine_decorators(
    option("--json FILE", "Write the outcome as JSON."),
    option(
        "-j --jobs N", "Run this many compiles at once (default: the cores, up to 8).", type=int
    ),
    option(
        "--timeout TIME",
        "Stop one compile after this long (default: 10m).",
        callback=_parse_duration,
    ),
)
failure_options = _combine_decorators(
    option("--match REGEX", "A candidate counts if the output matches this, whatever its failure."),
    option("--passes-with CMD", "A candidate counts only if CMD succeeds on it."),
    option(
        "--hang TIME", "The bug is a hang: keep whatever runs this long.", callback=_parse_duration
    ),
)

workarounds_option = option("--workarounds", "Also find flags under which the whole input works.")
result_options = _combine_decorators(
    option("-o --output FILE", "The result (default: NAME.reduced.mlir); - is stdout."),
    option("--isolate", "Also find the flags, the pass and the pattern that matter."),
    workarounds_option,
    option("--report FILE", "Write a bug report in Markdown."),
    option("--json FILE", "Write the outcome as JSON."),
)


def print_finding_summary(finding: Finding) -> None:
    note, ops = PlainDisplay().note, finding.ops
    path = Path(finding.output) if finding.output else None
    is_file = path is not None and path.is_file()
    if path and is_file and path.stat().st_size <= MAX_PRINTED_BYTES:
        print_to_stderr(
            f"\n{escape_control_characters(path.read_text('utf-8', 'replace')).strip()}\n"
        )
    size = "as text" if ops.after is None else f"{ops.before:,} -> {ops.after:,} ops"
    cost = f"{format_counted_noun(finding.test_count, 'test')}, {finding.seconds:.1f} s"
    ending = "" if finding.fixed_point else "; it may shrink further"
    if finding.stopped and is_file:
        ending = "; it was stopped early, and --resume goes on"
    note("result", f"{path or 'stdout'} ({size}, {cost}{ending})")
    # A `{}` in the name of the script is only a part of that name.
    file = str(path) if path and not finding.script else FILE_PLACEHOLDER
    note("reproduce", format_shell_command(finding.command, file, for_terminal=True))
