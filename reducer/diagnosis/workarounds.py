"""`--workarounds`: finds commands under which the whole input works.

The candidates are tried on the result, where a test is quick, and then confirmed on the input.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from interestingness import Command
from interestingness.commands import programs
from interestingness.commands.command import format_shell_command
from interestingness.execution.tool_queries import query_help
from reducer.compiler import argv as commands
from reducer.compiler import drivers
from reducer.compiler.argv import Argv
from reducer.diagnosis import claims, variant_diff
from reducer.diagnosis.redaction import redact_paths
from reducer.emit import plurals
from reducer.finding import Claim, Finding, Topic, Workaround
from reducer.search import Case, Tester

FLAG_GROUP_SIZE = 12  # Most flags change nothing, so this many are tried together.
MAX_WORKAROUNDS = 4  # Each takes a compile of the whole input.
MAX_CONFIRMATIONS = 8


@dataclass(frozen=True)
class WorkaroundCheckResult:
    """What is known of a command that gets past the failure."""

    remarks: list[str]
    is_workaround: bool = True


@dataclass
class WorkaroundFinder:
    tester: Tester  # Its oracle runs the compiler to the end.
    result: Case
    input: Case
    tries_switches: bool = True

    def __post_init__(self) -> None:
        self.command: Command = self.tester.oracle.command
        self.driver = drivers.get_driver(self.command)
        self._tried_count = 0  # of the changes that were tried
        self._result_only_count = 0  # of those that work only for the result

    def find_and_add_workarounds(
        self, finding: Finding, review: Callable[[list[Argv]], list[WorkaroundCheckResult]]
    ) -> None:
        """`review` judges the commands under which the input passes."""
        session, finding.workarounds = self.tester.session, []
        passing = self._find_passing_commands()
        for backend_is_changed in (False, True):  # Another backend is the last resort.
            chosen = [
                argv
                for argv in passing
                if self.driver.changes_target(argv, self.command.argv) == backend_is_changed
            ]
            if not finding.workarounds:
                cases = self._confirm_commands_on_original_input(chosen)
                self._add_and_report_workarounds(
                    finding, cases, review([case.argv for case in cases])
                )
        if not finding.workarounds:
            claims.add_and_report_claim(
                finding, session, Claim(Topic.WORKAROUND, self._explain_no_workaround())
            )

    def _add_and_report_workarounds(
        self, finding: Finding, cases: list[Case], reviews: list[WorkaroundCheckResult]
    ) -> None:
        session, oracle = self.tester.session, self.tester.oracle
        for case, review in zip(cases, reviews, strict=True):
            command = claims.get_user_facing_argv(oracle, case)
            change = variant_diff.format_changes(
                variant_diff.diff_commands(self.command.typed_argv, command)
            )
            remarks = [
                *self.driver.describe_workaround_side_effects(case.argv, self.command.argv),
                *review.remarks,
            ]
            change = redact_paths(change, command)
            sentence = f"the input works {change}"
            if review.is_workaround:
                finding.workarounds = [
                    *(finding.workarounds or ()),
                    Workaround(command, change, remarks),
                ]
            else:
                sentence = f"it is no cure that the input compiles {change}"
            run = replace(
                claims.create_run_record_from_case(oracle, case, self.tester.test_case(case)),
                ir=None,
            )
            sentence += "".join(f". {remark[0].upper()}{remark[1:]}" for remark in remarks)
            claims.add_and_report_claim(finding, session, Claim(Topic.WORKAROUND, sentence, [run]))
            if review.is_workaround:
                session.note(
                    "run", format_shell_command(command, session.options.input, for_terminal=True)
                )

    def _explain_no_workaround(self) -> str:
        if not self._tried_count:
            return "mreduce knows no flags to try for this command"
        tried = (
            f"mreduce tried {plurals.format_counted_noun(self._tried_count, 'change')} of the "
            "command, one at a time"
        )
        if self._result_only_count:
            return (
                f"{tried}. The result passes under {self._result_only_count} of them, but the "
                "input does not"
            )
        return f"{tried}, and found no cure"

    def _confirm_commands_on_original_input(self, passing: list[Argv]) -> list[Case]:
        """The input under each command that works for it too."""
        confirmed: list[Case] = []
        for argv in passing[:MAX_CONFIRMATIONS]:
            self.tester.session.report_progress("confirming a workaround on the input")
            case = replace(self.input, argv=argv)
            if self.tester.test_case(case).passes:
                confirmed.append(case)
            else:
                self._result_only_count += 1
            if len(confirmed) == MAX_WORKAROUNDS:
                break
        return confirmed

    def _find_passing_commands(self) -> list[Argv]:
        """The commands under which the result passes, those without side effects first."""
        session, command = self.tester.session, self.command
        if not command.compiler or command.is_script:
            return []
        session.report_progress("looking for workarounds")
        help_text = query_help(
            programs.require_program(command.compiler, session.cwd), session.scratch
        )
        singles = [
            *self.driver.iter_opt_level_and_limit_commands(command, help_text),
            *self.driver.iter_fallback_commands(command, command),
        ]
        switches = (
            self.driver.list_boolean_workaround_flags(help_text) if self.tries_switches else []
        )
        self._tried_count = len(singles) + len(switches)
        groups = list(itertools.batched(switches, FLAG_GROUP_SIZE, strict=False))
        verdicts = self.tester.test_cases(
            (argv, replace(self.result, argv=argv)) for argv in singles
        )
        passing_commands = [
            *self._bisect_flag_groups(groups),
            *(argv for argv, verdict in verdicts if verdict.passes),
        ]
        return sorted(
            passing_commands,
            key=lambda argv: len(self.driver.describe_workaround_side_effects(argv, command.argv)),
        )

    def _bisect_flag_groups(self, groups: Sequence[Sequence[str]]) -> Iterator[Argv]:
        """A group that fails as before holds no workaround.

        Any other is split, down to single flags.
        """
        while groups:
            cases = ((group, self._create_case_with_flags(group)) for group in groups)
            halves = []
            for group, verdict in self.tester.test_cases(cases):
                if len(group) == 1 and verdict.passes:
                    yield self._create_case_with_flags(group).argv
                elif len(group) > 1 and not verdict.is_interesting:
                    halves += [group[: len(group) // 2], group[len(group) // 2 :]]
            groups = halves

    def _create_case_with_flags(self, flags: Sequence[str]) -> Case:
        return replace(self.result, argv=commands.with_overridden_flags(self.command.argv, flags))
