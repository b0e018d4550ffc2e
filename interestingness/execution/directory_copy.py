"""The temporary copy of the working directory in which a test starts.

Each entry of the working directory is copied whole or linked whole, since a tool such as ninja or
git must not find half of its directory private. The directories above hold only links, so `..`
leads to the real files.
"""

import contextlib
import itertools
import os
import shutil
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from interestingness.commands.paths import FileReferences, is_same_file
from interestingness.execution.removal import remove_path
from interestingness.execution.scratch import SCRATCH_NAME

MAX_COPIED_ENTRIES = 2_000  # Each is checked before each test.
MAX_COPIED_BYTES = 256 << 20
MAX_LINKS = 20_000  # in one directory, besides the entries that the test names
# Each worker has a copy, so one copy may take only this fraction of the free space.
MAX_DISK_FRACTION = 1 / 32


@dataclass
class CopyPlan:
    """Each path here is that of the real file."""

    cwd: Path
    aliases: set[Path]  # the paths at which a test expects the input by its own name
    directories: set[Path] = field(default_factory=set)
    copies: set[Path] = field(default_factory=set)  # files and symbolic links
    links: set[Path] = field(default_factory=set)
    # the directories that the test names, and that are linked since they are too large to copy
    oversized: list[Path] = field(default_factory=list)

    @classmethod
    def from_references(
        cls, cwd: Path, input_path: Path, references: FileReferences, free_bytes: int
    ) -> CopyPlan:
        named = set(map(_resolve_parent_symlinks, references.list_relative_paths(cwd)))
        outputs = {_resolve_parent_symlinks(cwd / name) for name in references.outputs} & named
        plan = cls(cwd, named & {_resolve_parent_symlinks(input_path)})
        # A script for C-Vise expects the file here. Another file of that name stays what it is.
        same_name = cwd / input_path.name
        if not os.path.lexists(same_name) or is_same_file(str(same_name), cwd, input_path):
            plan.aliases.add(same_name)
        entries = {cwd / path.relative_to(cwd).parts[0] for path in named if cwd in path.parents}
        others = _list_entries(cwd) if references.is_opaque else []
        # The entries that the test names come first, and then files before directories.
        ordered = [*sorted(entries), *sorted(set(others) - entries, key=_get_copy_sort_key)]
        names = {os.path.basename(word) for word in references.words - references.outputs}
        plan._add_copies_within_budget(
            ordered, names, min(MAX_COPIED_BYTES, free_bytes * MAX_DISK_FRACTION)
        )
        plan.oversized = [
            path
            for path in sorted(entries - plan.directories)
            if os.path.isdir(path) and not path.is_symlink()
        ]
        # A compiler's output must not replace the user's file, also in a directory that is linked.
        private = plan.aliases | {
            path for path in outputs if path.parent == cwd or not references.is_opaque
        }
        plan._add_links_for_remaining_entries(
            {path for path in private if path.parent.is_dir()}, named
        )
        return plan

    def _add_copies_within_budget(
        self, entries: list[Path], names: set[str], byte_budget: float
    ) -> None:
        entry_budget = MAX_COPIED_ENTRIES
        for entry in entries:
            try:
                tree = dict(itertools.islice(_walk_with_stat(entry), entry_budget + 1))
            except OSError:
                continue
            size = sum(status.st_size for status in tree.values())
            if len(tree) > entry_budget or size > byte_budget:
                continue
            entry_budget, byte_budget = entry_budget - len(tree), byte_budget - size
            for path, status in tree.items():
                if stat.S_ISDIR(status.st_mode):
                    self.directories.add(path)
                elif path not in self.aliases:
                    (self.copies if _is_copyable(path, status, names) else self.links).add(path)

    def _add_links_for_remaining_entries(self, private: set[Path], named: set[Path]) -> None:
        """Links each other entry of the working directory, and of those above `private` files."""
        parents = {self.cwd, *self.cwd.parents, *(p for path in private for p in path.parents)}
        listed = {entry for parent in parents - self.directories for entry in _list_entries(parent)}
        listed |= {p for path in named for p in (path, *path.parents) if p.parent in parents}
        self.directories |= parents
        self.directories |= {path for path in private if path.is_dir() and not path.is_symlink()}
        self.links |= set(
            filter(os.path.lexists, listed - self.directories - self.copies - private)
        )


def _is_copyable(path: Path, status: os.stat_result, names: set[str]) -> bool:
    """A socket or a FIFO works only as itself, and so does a lock: an empty file among `names`."""
    is_file = stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)
    may_be_lock = not status.st_size and path.name in names
    return (is_file and not may_be_lock) or stat.S_ISLNK(status.st_mode)


def _get_copy_sort_key(path: Path) -> tuple[bool, int, Path]:
    size = path.stat().st_size if os.path.isfile(path) else 0
    return os.path.isdir(path), size, path


def _walk_with_stat(path: Path) -> Iterator[tuple[Path, os.stat_result]]:
    yield path, (status := path.lstat())
    if stat.S_ISDIR(status.st_mode):
        for child in path.iterdir():
            yield from () if SCRATCH_NAME.fullmatch(child.name) else _walk_with_stat(child)


def _list_entries(directory: Path) -> list[Path]:
    with contextlib.suppress(OSError), os.scandir(directory) as entries:
        return [Path(entry) for entry in itertools.islice(entries, MAX_LINKS)]
    return []


def _resolve_parent_symlinks(path: Path) -> Path:
    return Path(os.path.normpath(Path(os.path.realpath(path.parent), path.name)))


class DirectoryCopy:
    """One worker's copy. It is reused, so each test pays only for what the last one changed."""

    def __init__(self, root: Path, plan: CopyPlan) -> None:
        self.root = root
        self.plan = plan
        self.cwd = self._get_path_in_copy(plan.cwd)
        self._directories = sorted(str(self._get_path_in_copy(path)) for path in plan.directories)
        self._originals = {
            str(self._get_path_in_copy(path)): path for path in plan.copies | plan.links
        }
        self._stat_signatures: dict[str, tuple[int, ...] | None] = {}
        self._tracked_paths = {
            *self._directories,
            *(str(self._get_path_in_copy(path)) for path in plan.copies),
        }

    def reset_for_candidate(self, candidate: Path) -> None:
        """Undoes what the last test changed, and gives `candidate` the input's own names."""
        changed = {
            path
            for path in self._tracked_paths
            if self._stat_signatures.get(path, ()) != _get_stat_signature(path)
        }
        changed |= set(map(os.path.dirname, changed))
        directories = [path for path in self._directories if path in changed]
        for directory in directories:
            self._remove_changed_entries(directory, changed)
        for path, original in self._originals.items():
            if path.rpartition("/")[0] in changed and not os.path.lexists(path):
                with contextlib.suppress(FileNotFoundError):  # The user has removed the original.
                    self._copy_or_link_entry(path, original)
        for alias in map(self._get_path_in_copy, self.plan.aliases):
            remove_path(str(alias))
            shutil.copyfile(candidate, alias)  # A script may `cp` one name over the other.
        for directory in directories:
            # Any later change then shows, even one within the resolution of the clock.
            os.utime(directory, (0, 0))
        self._stat_signatures |= {
            path: _get_stat_signature(path) for path in changed & self._tracked_paths
        }

    def _get_path_in_copy(self, original: Path) -> Path:
        return self.root / original.relative_to(original.anchor)

    def _remove_changed_entries(self, directory: str, changed: set[str]) -> None:
        if os.path.islink(directory) or not os.path.isdir(directory):
            remove_path(directory)
            os.mkdir(directory)
        os.chmod(directory, 0o755)
        for entry in list(os.scandir(directory)):
            if entry.path in self._originals and entry.path in self._tracked_paths:
                is_intact = entry.path not in changed
            elif original := self._originals.get(entry.path):
                is_intact = entry.is_symlink() and os.readlink(entry) == str(original)
            else:
                is_intact = entry.path in self._tracked_paths
            if not is_intact:
                remove_path(entry.path)

    def _copy_or_link_entry(self, path: str, original: Path) -> None:
        if original in self.plan.links:
            os.symlink(original, path)
        else:
            shutil.copy2(original, path, follow_symlinks=False)


def _get_stat_signature(path: str) -> tuple[int, ...] | None:
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_ino, status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns
