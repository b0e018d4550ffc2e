"""Cheaper versions of a command. Each must be shown to give the same failure before it is used."""

import os
import re
from dataclasses import replace

from interestingness.commands.command import NO_SYMBOLS_VARIABLE, Command

# AddressSanitizer reads the first of these after its own, which a script is more likely to set.
SANITIZER_OPTIONS = ("LSAN_OPTIONS", "MSAN_OPTIONS", "TSAN_OPTIONS")


def list_commands_fastest_first(command: Command) -> list[Command]:
    """Returns three commands: native without the symbolizer, native, and as typed."""
    native = replace(command, is_native=True)
    return [native.with_env(**{NO_SYMBOLS_VARIABLE: "1"}), native, command]


def select_fastest_command(command: Command) -> Command:
    """Returns the fastest command. A compiler that names no local file needs no copy of them."""
    names = (
        name for argument in command.argv[1:] for name in re.split(r"[=,{} ]|^@", argument) if name
    )
    is_local = any(not os.path.isabs(name) and os.path.lexists(name) for name in names)
    is_plain = command.compiler_index == 0 and command.pipe is None
    is_bare = (
        is_plain and not is_local and (os.path.isabs(command.argv[0]) or "/" not in command.argv[0])
    )
    return replace(list_commands_fastest_first(command)[0], is_bare=is_bare)


def without_sanitizer_symbolization(command: Command) -> Command:
    """Makes a sanitizer print addresses only. Finding their names may take longer than the run."""
    options = {name: f"{os.environ.get(name, '')}:symbolize=0" for name in SANITIZER_OPTIONS}
    return command.with_env(**options)


def with_symbolization(command: Command) -> Command:
    disabling_variables = (NO_SYMBOLS_VARIABLE, *SANITIZER_OPTIONS)
    return replace(
        command, env=tuple(item for item in command.env if item[0] not in disabling_variables)
    )
