"""`mreduce checks TEST`."""

import functools
from pathlib import Path

import click

from reducer.cli import common
from reducer.cli.display import PlainDisplay
from reducer.emit import files
from reducer.inputs import source
from reducer.jobs import checks, lifecycle
from reducer.options import STDOUT, Options
from reducer.session import session as sessions


@click.command(context_settings=common.SETTINGS)
@click.argument("test")
@click.option("-o", "--output", default=STDOUT, metavar="FILE", help="Default: stdout.")
@click.option("--opt", metavar="TOOL", help="The fixed build, if it is not the one on PATH.")
def command(test: str, output: str, opt: str | None) -> None:
    """Fill in the CHECK lines of the lit test TEST from what the fixed compiler prints."""
    files.validate_output_paths({"-o": output}, [Path(test)])
    options = Options(test, opt=opt)
    with lifecycle.translate_os_errors(), sessions.open_session(options, PlainDisplay()) as session:
        text = checks.fill_check_lines(source.read_unpacked_text(test, session.blobs), session)
        files.write_file(output, functools.partial(session.blobs.copy_to, text))
