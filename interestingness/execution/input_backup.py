"""Restores the input after a test that has changed it.

The cleanup process does the same after a kill.
"""

import contextlib
import filecmp
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from interestingness.execution.removal import remove_path

_PREFIX = "input-backup-"  # of a directory in the scratch directory
CANDIDATE_NAME = "input.mlir"  # a plain name, for scripts that do not quote $1


class InputBackup:
    def __init__(self, directory: Path) -> None:
        """`directory` has the `content` of the file that its link `path` names."""
        self._directory = directory
        self._content = directory / "content"
        self.path = (directory / "path").readlink()

    def restore_if_changed(self) -> tuple[bool, Path | None]:
        """Returns whether the input had changed, and where its changed content was saved.

        The user may have made that change, so it is saved unless it is one of the candidates.
        """
        if _get_change_signature(self.path) == _get_change_signature(self._content):
            return False, None
        is_file = self.path.is_file() and not self.path.is_symlink()
        if is_file:
            self.path.chmod(stat.S_IRUSR | stat.S_IWUSR)
        known_files = (self._content, *self._directory.parent.glob(f"*/*/{CANDIDATE_NAME}"))
        saved = None
        if (
            is_file
            and self.path.stat().st_size
            and not any(map(self._input_has_same_content_as, known_files))
        ):
            saved = Path(shutil.copy(self.path, tempfile.mkdtemp(prefix="mreduce-changed-")))
        if not is_file or self._content.is_symlink():  # Otherwise the file keeps its hard links.
            remove_path(str(self.path))
        self.path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(self._content, self.path, follow_symlinks=False)
        return True, saved

    def _input_has_same_content_as(self, path: Path) -> bool:
        with contextlib.suppress(OSError):
            return filecmp.cmp(self.path, path, shallow=False)
        return False


def create_backups(input_path: Path, scratch_root: Path) -> Iterator[InputBackup]:
    """Backs up the input and, if that is a symbolic link, the link too."""
    paths = {input_path.resolve(), input_path.parent.resolve() / input_path.name}
    for path in sorted(paths) if input_path.is_file() else ():
        directory = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=scratch_root))
        shutil.copy2(path, directory / "content", follow_symlinks=False)
        (directory / "path").symlink_to(path)  # This comes last, and marks the backup as complete.
        yield InputBackup(directory)


def find_backups(scratch_root: Path) -> list[InputBackup]:
    return [InputBackup(link.parent) for link in scratch_root.glob(f"{_PREFIX}*/path")]


def _get_change_signature(path: Path) -> object:
    if path.is_symlink():
        return path.readlink()
    status = path.stat() if path.exists() else None
    return status and (status.st_mode, status.st_size, status.st_mtime_ns)
