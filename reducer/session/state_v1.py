"""All that mreduce knows of version 1 of the resume state, which bc71885 and f7967b9 wrote.

Its keys are hashes, so a file cannot be converted ahead of time. This module spells the old key for
each of today's objects instead, and a resumed file stays in version 1. Never change a spelling.
"""

import enum
import re
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from interestingness import Command
from interestingness.commands.command import CHAIN_PRELUDE, NO_THREADS_FLAG, STEP_FUNCTION
from interestingness.commands.fast_paths import SANITIZER_OPTIONS
from interestingness.serialization import get_stored_fields
from reducer.digests import compute_digest
from reducer.options import Options

_FIELDS = {
    "BlowUp": "resource factor baseline",
    "Budget": "resource limit",
    "Check": "command failure needs_acceptance control",
    "Command": "argv shown is_script must_fail pipe env compiler_index is_native lists",
    "Crash": "signal assertion functions error top",
    "Diagnostic": "message subject text is_fatal",
    "Difference": "kind result count worst error excess share",
    "ExitStatus": "status last_line",
    "Frame": "function module offset text",
    "Hang": "seconds",
    "NumericOptions": (
        "compile reference expected nan script inputs function run run_flags atol rtol seed"
    ),
    "Pattern": "regex",
    "SanitizerReport": "tool what where",
    "ScriptVerdict": "",
    "Side": "label compiler runner prints",
}
# The names that version 1 used for the classes that have since been renamed.
_OLD_CLASS_NAMES = {
    "Backend": "Side", "DifferenceKind": "Kind", "ExcessiveUsage": "BlowUp",
    "OutputMatch": "Pattern",
}  # fmt: skip
# A --test with at most one compiler in its shell line ran under this, and not as a chain.
_WATCH_PRELUDE = """mreduce_watch() {
  local log status
  log=$(mktemp); "$@" 2>"$log"; status=$?
  if [ $status != 0 ] && [ $status != 141 ] && mkdir "$TMPDIR/failed" 2>/dev/null; then
    echo $status >"$TMPDIR/failed/status"; cp "$log" "$TMPDIR/failed/output"
  fi
  cat "$log" >&2; return $status
}
"""


@dataclass(frozen=True)
class Version1:
    options: Options

    def get_name(self, subject: object) -> str:
        """Spells a command or options, or hashes the `identity` of an oracle."""
        if not isinstance(subject, dict):
            return self._format_as_v1_repr(subject)
        if "tested" in subject:
            parts = [
                "numeric",
                *(self._format_as_v1_repr(subject[key]) for key in ("tested", "reference")),
            ]
            parts += [
                self._format_as_v1_repr(subject["difference"]),
                *([] if subject["is_native"] else ["as typed"]),
            ]
            parts += filter(None, [subject["framework"], subject["crash"]])
        elif "compared_to" in subject:
            parts = [
                self._format_as_v1_repr(subject["check"]),
                self._format_as_v1_repr(subject["compared_to"]),
            ]
        else:
            parts = [self._format_as_v1_repr(subject["check"]), str(not subject["has_opt_tool"])]
            parts += [str(subject["needs_custom_form"]), str(subject["attempts"])]
            parts += ["wary"] if subject["takes_no_shortcuts"] else []
        return compute_digest(*parts)[:8]

    def upgrade_observation(self, command: Command, fields: dict[str, Any]) -> dict[str, Any]:
        """A stored run in today's form, in which the compiler of a shell line is its step 1."""
        is_step = self._used_watch_prelude(command) and fields["sees_compiler"]
        return {**fields, "step": 1} if is_step else fields

    @staticmethod
    def upgrade_entries(stored: list[tuple[str, Any]]) -> dict[str, Any]:
        """bc71885 stored the size of the saved result once for each oracle."""
        sizes = [size for key, size in stored if key.startswith("saved")]
        return {**dict(stored), "saved": min(sizes)} if sizes else dict(stored)

    def _format_as_v1_repr(self, value: Any) -> str:
        class_name = type(value).__name__
        name = _OLD_CLASS_NAMES.get(class_name, class_name)
        if isinstance(value, tuple):
            items = [self._format_as_v1_repr(item) for item in value]
            return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"
        if isinstance(value, enum.Enum):
            return f"<{name}.{value.name}: {value.value!r}>"
        if not is_dataclass(type(value)):
            return repr(value)
        if name == "Command" and self._used_watch_prelude(value):
            line = (
                value.argv[2]
                .removeprefix(CHAIN_PRELUDE)
                .replace(f"{STEP_FUNCTION} 1 ", "mreduce_watch ")
            )
            value = replace(value, argv=(*value.argv[:2], _WATCH_PRELUDE + line, *value.argv[3:]))
        if name == "Command":
            value = _without_post_v1_fast_paths(value)
        stored = get_stored_fields(value)
        fields = (f"{key}={self._format_as_v1_repr(stored[key])}" for key in _FIELDS[name].split())
        budget = self._format_as_v1_repr(value.budget) if name == "Command" and value.budget else ""
        return f"{name}({', '.join(fields)}){budget}"

    def _used_watch_prelude(self, command: Command) -> bool:
        if not (command.is_chain and command.is_script):
            return False
        steps = len(re.findall(rf"{STEP_FUNCTION} \d+ ", command.argv[2]))
        return steps == 0 or (steps == 1 and not (self.options.isolate or self.options.lit))


def _without_post_v1_fast_paths(command: Command) -> Command:
    argv = (
        argument
        for argument in command.argv
        if argument != NO_THREADS_FLAG or argument in command.typed_argv
    )
    env = (item for item in command.env if item[0] not in SANITIZER_OPTIONS)
    return replace(command, argv=tuple(argv), env=tuple(env))
