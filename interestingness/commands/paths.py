"""Finds the paths that a command or a script names, and which of them it writes."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from interestingness.commands import shell

MAX_SCRIPT_BYTES = 1 << 20
_OUTPUT_FLAG = re.compile(
    r"--?o|--?output(-file|-dir|-path)?|--?[\w-]*dump[\w-]*-(to|dir|file|path)|--?log-actions-to"
    r"|--?[\w-]*(-tree-dir|-export)|--?mlir-(pass-pipeline-crash|generate)-reproducer"
)
# `--expected-output` is read, so these count only if their file is not there yet.
_MAYBE_OUTPUT_FLAG = re.compile(r"--?([\w-]*-)?output(-[\w-]*)?")
_WORD_SEPARATORS = re.compile(r"""[=@:,\s"'()\[\]{}]+""")
_SHELL_SCRIPT = re.compile(r"#!.*sh\b|(?!#!|(?s:.*)^(import|from) )", re.MULTILINE)
_WRITING_REDIRECT = re.compile(r"[12&]?>")  # `>>` is for a shared log, and `9>` for a lock.


@dataclass
class FileReferences:
    words: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    scripts: dict[Path, str] = field(default_factory=dict)
    is_opaque: bool = False  # a test may read files that it does not name
    is_untrusted: bool = False  # the command comes from the input file, not from the user

    def list_relative_paths(self, cwd: Path) -> list[Path]:
        """Returns the words that may be relative paths, joined to `cwd`."""
        return sorted(cwd / word for word in self.words if word[0] != "/" and len(word) < 4096)

    def list_referenced_input_files(self, cwd: Path) -> list[Path]:
        """Returns the existing files that the test names, other than its outputs."""
        return [cwd / word for word in self.words - self.outputs if os.path.isfile(cwd / word)]

    def add_words_and_parts(self, argv: Sequence[str]) -> set[str]:
        """Notes each word and its parts, and returns the new ones."""
        parts = {part for word in argv for part in (word, *_WORD_SEPARATORS.split(word))}
        parts |= {word.rpartition("=")[2] for word in argv}
        new = {part for part in parts - self.words if part and "\0" not in part}
        self.words |= new
        return new

    def add_argv(self, argv: Sequence[str], cwd: Path) -> None:
        """Notes the words and outputs of a command, and those of any script that it names."""
        self.outputs.update(find_output_paths(argv))
        for word in argv:
            for part in self.add_words_and_parts([word]):
                self._add_if_script(cwd / part, cwd)

    def add_shell_text(self, text: str, cwd: Path) -> None:
        for command in shell.parse_commands(text):
            self.add_argv([word.value for word in command.all_words], cwd)
            for operator, target in command.redirects:
                if _WRITING_REDIRECT.fullmatch(operator) and _is_output_file_name(target.value):
                    self.outputs.add(target.value)

    def add_script_text(self, text: str, cwd: Path) -> None:
        if _SHELL_SCRIPT.match(text):
            self.add_shell_text(text, cwd)
        else:  # in another language, any string may be a path or a flag
            self.add_argv([match[2] for match in re.finditer(r"""(["'])(.*?)\1""", text)], cwd)

    def _add_if_script(self, path: Path, cwd: Path) -> None:
        if path not in self.scripts and (text := read_text_if_script(path)) is not None:
            self.scripts[path] = text
            self.add_script_text(text, cwd)


def find_output_paths(argv: Sequence[str]) -> Iterator[str]:
    for argument, next_argument in itertools.zip_longest(argv, argv[1:], fillvalue=""):
        flag, equals, value = argument.partition("=")
        target = (value if equals else next_argument).removeprefix("@")
        is_new = _MAYBE_OUTPUT_FLAG.fullmatch(flag) and not os.path.lexists(target)
        if (is_new or _OUTPUT_FLAG.fullmatch(flag)) and _is_output_file_name(target):
            yield target


def _is_output_file_name(target: str) -> bool:
    is_device = target.startswith("/dev/") and not target.startswith("/dev/shm/")
    return bool(target) and not target.startswith("-") and not is_device


def read_text_if_script(path: Path) -> str | None:
    """Returns the text of a script, or None for any other file."""
    try:
        if not path.is_file() or path.stat().st_size > MAX_SCRIPT_BYTES:
            return None
        data = path.read_bytes()
    except OSError:
        return None
    is_script = data.startswith(b"#!") or path.suffix in (".sh", ".bash", ".py")
    return data.decode(errors="replace") if is_script else None


def is_same_file(name: str, cwd: Path, file: Path) -> bool:
    try:
        return os.path.samefile(cwd / name, file)
    except OSError, ValueError:
        return False
