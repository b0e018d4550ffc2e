"""`mreduce triage FILE-OR-DIRECTORY`."""

from typing import Any

import click

from interestingness.commands.command import format_shell_command
from reducer.cli import common
from reducer.cli.common import option
from reducer.cli.display import escape_control_characters, open_display
from reducer.emit.triage_table import BugGroup, TriageTable
from reducer.jobs import lifecycle
from reducer.jobs.triage import job
from reducer.options import Options

MAX_LISTED_FILES = 3


@click.command(context_settings=common.SETTINGS)
@click.argument("input", metavar="FILE-OR-DIRECTORY")
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
@option("-o --output DIRECTORY", "For the results (default: NAME.triage).")
@option("--all", "Find every bug of each file, not only its first.")
@option("--baseline FILE", "Say what is new and what is fixed since this triage.json.")
@common.workarounds_option
@common.failure_options
@common.search_options
def command(**arguments: Any) -> None:
    """Run COMMAND on a model or on all below a directory, and list the bugs, each one reduced."""
    options = Options(**arguments)
    with open_display() as listener:
        table = lifecycle.run_job(job.triage, options, listener)
    print_triage_summary(table, options)


def print_triage_summary(table: TriageTable, options: Options) -> None:
    listed = table.to_json()
    for number, (group, fields) in enumerate(zip(table.groups, listed["groups"], strict=True), 1):
        status = f"({fields['status']}) " if "status" in fields else ""
        click.echo(
            escape_control_characters(f"{number}. {status}{group.kind}: {group.summary[:200]}")
        )
        for label, text in _format_group_fields(table, group).items():
            if text:
                click.echo(escape_control_characters(f"{label:>14}  {text}"))
    lines = [f"fixed: {old['failure']['summary'][:160]}" for old in listed.get("fixed", [])]
    lines += [
        f"may have further bugs: {file}: {'; '.join(reasons)}"
        for file, reasons in table.incomplete_reasons.items()
    ]
    lines += [f"unusable: {file}: {reason}" for file, reason in table.unusable.items()]
    for line in (
        *lines,
        f"{table.summary_line}. See {job.get_output_directory(options) / 'triage.md'}",
    ):
        click.echo(escape_control_characters(line))


def _format_group_fields(table: TriageTable, group: BugGroup) -> dict[str, str | None]:
    return {
        "needs": ", ".join(group.trigger),
        "ill formed": "; ".join(f"in the input, {reason}" for reason in group.ill_formed),
        "pass": ", ".join(group.passes or ()),
        "workaround": next((workaround["change"] for workaround in group.workarounds or ()), None),
        "blocks": f"{table.format_blocked_count(group)}: {_format_file_list(group.files)}",
        "then compile": _format_file_list(group.unblocked_files) if table.is_all else None,
        "reproducer": group.reproducer or f"none: {group.error}",
        "tests": _format_file_list(table.list_blocked_tests(group)),
        "reproduce": format_shell_command(group.command, group.reproducer, for_terminal=True)
        if group.command and group.reproducer
        else None,
        "unfinished": group.reproducer and group.error,
    }


def _format_file_list(files: list[str]) -> str:
    return ", ".join([*files[:MAX_LISTED_FILES], "..."] if len(files) > MAX_LISTED_FILES else files)
