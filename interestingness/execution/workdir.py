"""The files of one running test: its candidate, its TMPDIR and its working directory."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from interestingness.execution.directory_copy import CopyPlan, DirectoryCopy
from interestingness.execution.input_backup import CANDIDATE_NAME
from interestingness.execution.process import Limits, Run
from interestingness.execution.removal import remove_path
from interestingness.execution.scratch import Scratch

type Writer = Callable[[Path], object]  # puts the file under test at a path


class Workdir:
    def __init__(self, root: Path, plan: CopyPlan, scratch: Scratch) -> None:
        self.root = root
        self.tmp = root / "tmp"
        self.file = root / CANDIDATE_NAME
        self.copy = DirectoryCopy(root / "copy", plan)
        self.scratch = scratch
        self._is_copy_ready = False

    def prepare(self, write: Writer) -> None:
        """Removes what the last test has left, and has `write` write the next one's file."""
        self.root.mkdir(exist_ok=True)
        for path in self.root.iterdir():
            if path != self.copy.root:
                remove_path(str(path))
        self.tmp.mkdir()
        write(self.file)
        self._is_copy_ready = False

    def run(
        self, argv: list[str], limits: Limits, env: dict[str, str], is_bare: bool, **options: Any
    ) -> Run:
        """Runs one step of a test, which sees what the steps before it wrote.

        With `is_bare`, it starts in its TMPDIR. `options` are those of `process.run_process`.
        """
        if not is_bare and not self._is_copy_ready:
            self.copy.reset_for_candidate(self.file)
            self._is_copy_ready = True
        cwd = self.tmp if is_bare else self.copy.cwd
        env = {
            "TMPDIR": os.fspath(self.scratch.get_short_alias_path(self.tmp)),
            "PWD": str(cwd),
            **env,
        }
        return self.scratch.run(argv, limits, env, cwd=cwd, **options)
