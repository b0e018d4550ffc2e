"""Compares a triage with an earlier one."""

import json
import re
from pathlib import Path
from typing import Any

from interestingness import UsageError
from interestingness.failures.diagnostic import normalize_message

NEW, UNCHANGED = "new", "unchanged"
type GroupJson = dict[str, Any]  # a group, as in `triage.json`


def read_baseline(name: str, output_directory: Path) -> list[GroupJson]:
    """Reads the bugs of an earlier triage.

    It may be in `output_directory`, where this triage replaces it.
    """
    path = Path(name, "triage.json") if Path(name).is_dir() else Path(name)
    is_in_output = path.resolve() in (
        output_directory.resolve(),
        (output_directory / "triage.json").resolve(),
    )
    if is_in_output and not path.exists():
        return []  # This is the first of a series of runs, such as a nightly job.
    try:
        fields = json.loads(path.read_bytes())
        if fields["version"] != 1:
            raise UsageError(f"{name!r} has format version {fields['version']}. Upgrade mreduce.")
        groups = fields["groups"]
        if is_in_output and not fields["complete"] and "fixed" in fields:
            # The last run was stopped, but its file still lists each bug of its own baseline.
            groups = [group for group in groups if group["status"] == UNCHANGED]
            groups += [*fields["fixed"], *fields["not_seen"]]
        return [_parse_baseline_group(group) for group in groups]
    except OSError as error:
        raise UsageError(
            f"cannot read {str(path)!r}: {error.strerror}. Check --baseline."
        ) from None
    except ValueError, LookupError, TypeError:
        raise UsageError(
            f"{str(path)!r} is no triage.json. Give --baseline an earlier one."
        ) from None


def _parse_baseline_group(group: GroupJson) -> GroupJson:
    failure = {key: str(group["failure"][key]) for key in ("kind", "summary")}
    lists = {key: list(map(str, group.get(key, ()))) for key in ("trigger", "signatures")}
    return {"failure": failure, "files": list(map(str, group["files"])), **lists}


def compare_to_baseline(
    groups: list[GroupJson], earlier: list[GroupJson], cleared: set[str], present: set[str]
) -> dict[str, Any]:
    """Gives each of `groups` its status, and returns the earlier ones that are gone.

    `present` has all files of this triage, and `cleared` those where any bug would have shown. In
    any other file, a bug may only be hidden. So it is fixed only if all its files are cleared.
    """
    for group in groups:
        group["status"] = UNCHANGED if any(_is_same_bug(group, old) for old in earlier) else NEW
    missing = [old for old in earlier if not any(_is_same_bug(group, old) for group in groups)]
    fixed = [old for old in missing if set() < present.intersection(old["files"]) <= cleared]
    return {"fixed": fixed, "not_seen": [old for old in missing if old not in fixed]}


def _is_same_bug(new: GroupJson, old: GroupJson) -> bool:
    """Whether two groups are one bug.

    Triggers count where both have one, since a rebuild changes addresses and wording.
    """
    is_similar = _normalize_summary(new) == _normalize_summary(old) or bool(
        {*new["signatures"]} & {*old["signatures"]}
    )
    if not new["trigger"] or not old["trigger"]:
        return is_similar
    if new["trigger"] == old["trigger"]:
        return is_similar or bool({*new["files"]} & {*old["files"]})
    conditions = [[item for item in group["trigger"] if " " in item] for group in (new, old)]
    return (
        is_similar
        and conditions[0] == conditions[1]
        and bool({*new["trigger"]} & {*old["trigger"]})
    )


def _normalize_summary(group: GroupJson) -> str:
    return re.sub(r"\b([su]?i|b?f)\d+\b(, )?", "", normalize_message(group["failure"]["summary"]))
