"""`mreduce cache`."""

import shutil

import click
import humanfriendly

from reducer.cli import common
from reducer.cli.common import option
from reducer.cli.display import escape_control_characters
from reducer.compiler import releases
from reducer.emit.plurals import format_counted_noun
from reducer.jobs import lifecycle


@click.command(context_settings=common.SETTINGS)
@option("--clear", "Remove them all.")
def command(clear: bool) -> None:
    """List the releases that `mreduce bisect` has downloaded."""
    directory, names = releases.get_cache_directory(), releases.list_cached_releases()
    with lifecycle.translate_os_errors():
        if clear and directory.exists():
            shutil.rmtree(directory)
        for name in () if clear else names:
            size = sum(path.lstat().st_size for path in (directory / name).rglob("*"))
            click.echo(f"{name:<8} {humanfriendly.format_size(size)}")
    preposition = "removed from" if clear else "in"
    click.echo(
        escape_control_characters(
            f"{format_counted_noun(len(names), 'release')} {preposition} {directory}"
        )
    )
