"""Finds the first bug that blocks a file or, with `--all`, also those that it hides."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from interestingness import NotReproducedError, UsageError
from reducer.compiler import diagnostics, drivers
from reducer.compiler.toolchain import Toolchain
from reducer.dialects import queries
from reducer.dialects.op_checker import OpChecker
from reducer.digests import compute_digest
from reducer.inputs import opt_reader
from reducer.inputs.opt_reader import ParsedInput
from reducer.inputs.source import InputFile
from reducer.ir import Op, Program, locations, printer
from reducer.jobs.triage import classification, dispatches
from reducer.jobs.triage.classification import Classifier
from reducer.jobs.triage.triggers import Trigger, TriggerAnalysis
from reducer.oracles.failure import first_cut
from reducer.oracles.failure.calibrate import calibrate
from reducer.oracles.failure.expected_failure import FailingInput
from reducer.search import Case
from reducer.session import SessionRunner
from reducer.transforms import subgraphs

# From this many ops on, each kind of op is first tried alone. With fewer, halving is as quick.
MIN_OPS_TO_TRY_ALONE = 30
MAX_TRIGGERS = 4  # At most this many causes are listed for one op.


@dataclass(frozen=True)
class Occurrence:
    """One bug in one file."""

    file: str
    kind: str
    summary: str
    signature: str
    trigger: Trigger | None = None
    subgraph: InputFile | None = None  # what to reduce, if not the file
    rank: tuple[int, ...] = ()  # The occurrence with the lowest rank is the best one to reduce.
    instances: tuple[str, ...] = ()  # where each op that it blocks came from
    whole_file: InputFile | None = None  # the program that the subgraph is of
    command: tuple[str, ...] = ()  # as it was typed


@dataclass
class FileBugs:
    occurrences: list[Occurrence] = field(default_factory=list)
    # why the file may have further bugs
    incomplete_reasons: list[str] = field(default_factory=list)


class BlockerFinder:
    def __init__(self, runner: SessionRunner, classifier: Classifier, path: Path) -> None:
        self.runner = runner
        self.session = runner.session
        self.classifier = classifier
        self.tools = Toolchain.from_test(classifier.spec, runner.session).candidate_opt_tools
        self.path = path
        self.file_bugs = FileBugs()
        self._current_file: InputFile | None = None  # the program that is being searched
        self._cut_value_uids: set[int] = set()  # the values that cutting put in a signature
        self._passing_kinds: set[object] = set()  # the kinds of op that pass alone

    def find_bugs(self) -> None:
        for file in self.classifier.load_programs_in_file(self.path):
            self._find_bugs_in_program(file)
            # A file that is valid as a whole comes first, and holds the bugs of its chunks.
            if self.file_bugs.occurrences and (file.is_original or not self.session.options.all):
                return

    def _find_bugs_in_program(self, file: InputFile) -> None:
        self._current_file = file
        parsed = opt_reader.parse_with_first_working_tool(file, self.tools)
        if parsed.program is None:
            raise UsageError(f"it can be reduced only as text, since {parsed.error}")
        program = parsed.program_with_filled_weights or parsed.program
        original = None if parsed.program_with_filled_weights else file
        has_tried_dispatches = False
        while failing_input := self._compile_and_record_failure(
            ParsedInput(parsed.opt, program), original
        ):
            trigger_ops, analysis = self._record_bug_and_find_trigger_ops(failing_input, program)
            if not self.session.options.all:
                return
            program = self._remove_ops(program, trigger_ops)
            original = None
            command = analysis.oracle.check.command
            is_in_codegen = drivers.get_driver(command).stops_in_model_codegen(command)
            if is_in_codegen and not has_tried_dispatches and first_cut.is_large_program(program):
                program = self._without_failing_dispatches(ParsedInput(parsed.opt, program))
                has_tried_dispatches = True

    def _without_failing_dispatches(self, parsed: ParsedInput) -> Program:
        """Returns the program without the ops that make its dispatches fail."""
        model = program = parsed.program
        assert model and program
        limits = self.session.create_limits(self.classifier.limits.timeout or 0)
        for ops in dispatches.iter_failing_dispatch_ops(
            self.runner, self.classifier.command, model, limits
        ):
            live = {op.uid: op for op in program.ops}
            is_whole = ops and all(op.uid in live for op in ops)
            subgraph = (
                subgraphs.extract_subgraph(program, [live[op.uid] for op in ops])
                if is_whole
                else None
            )
            if subgraph and (
                failing_input := self._compile_and_record_failure(ParsedInput(parsed.opt, subgraph))
            ):
                program = self._remove_ops(
                    program, self._record_bug_and_find_trigger_ops(failing_input, program)[0]
                )
        return program

    def _compile_and_record_failure(
        self, parsed: ParsedInput, original: InputFile | None = None
    ) -> FailingInput | None:
        """Compiles the program and records its failure. Returns None if it compiles.

        `original` is the user's file, which is tested as it is while nothing has been cut from it.
        """
        session, program, command = self.session, parsed.program, self.classifier.command
        assert program
        file = original or InputFile.from_text(printer.to_text(program), session.blobs)
        limits = session.create_limits(self.classifier.limits.timeout or 0)
        session.report_progress("compiling what is left", program.op_count)
        cached = self.classifier.failing_runs.pop(file.digest, None)
        observation = cached or session.wait_for_result(
            self.runner.submit_run(command, file.write, file.digest, limits)
        )
        try:
            check = diagnostics.create_check_from_observation(command, observation, session.options)
        except NotReproducedError:
            if other_failure := classification.describe_unrequested_failure(command, observation):
                raise UsageError(
                    f"once the known bugs are cut out, it still fails: {other_failure}"
                ) from None
            return None
        if original:
            diagnostic_ops = first_cut.find_diagnostic_ops(observation.run.output, program)
        else:
            diagnostic_ops = tuple(
                printer.find_ops_at_lines(program, check.get_verdict(observation).diagnostic_lines)
            )
        return FailingInput(
            file, check, observation.run.seconds, parsed, diagnostic_ops=diagnostic_ops
        )

    def _record_bug_and_find_trigger_ops(
        self, failing_input: FailingInput, model: Program
    ) -> tuple[list[Op], TriggerAnalysis]:
        """Notes the bug, and returns the ops of `model` that trigger it."""
        initial = calibrate(self.runner, failing_input)
        if initial.best.program is None:
            raise UsageError("a failure goes away when the IR is printed again")
        analysis = TriggerAnalysis(initial.oracle)
        subgraph = analysis.reduce_by_cuts(self._find_single_failing_op(analysis, initial.best))
        assert subgraph.program
        outer = {
            inner.uid: op
            for op in subgraphs.list_function_body_compute_ops(model)
            for inner in op.walk()
        }
        ops = list(dict.fromkeys(outer[op.uid] for op in subgraph.program.ops if op.uid in outer))
        if self._is_cut_artifact(analysis, subgraph):
            summary = failing_input.check.failure.summary[:150]
            self.file_bugs.incomplete_reasons.append(
                f"removing an earlier bug's ops caused a new error ({summary}). The ops next to "
                "them "
                "were skipped, and may hide more bugs"
            )
            return ops or self._find_ops_adjacent_to_cuts(model), analysis
        counts = collections.Counter(map(queries.get_label, outer.values()))
        ops.reverse()
        ops.sort(key=lambda op: counts[queries.get_label(op)])  # The rarest op represents the bug.
        triggers = self._find_triggers(analysis, subgraph)
        instances = dict.fromkeys(triggers, ops[:1])
        if ops and self.session.options.all:
            for op, op_triggers in self._iter_ops_with_same_trigger(
                analysis, model, ops, next(iter(triggers))
            ):
                triggers = op_triggers | triggers
                instances |= {trigger: [*instances.get(trigger, []), op] for trigger in op_triggers}
        for trigger, case in triggers.items():
            self._record_occurrence(
                failing_input,
                trigger,
                case,
                [self._get_source_location_or_label(op, model) for op in instances[trigger]],
            )
        trigger_ops = list(
            dict.fromkeys(op for op_triggers in instances.values() for op in op_triggers)
        )
        return trigger_ops + self._find_ill_formed_dependents(
            trigger_ops, model, initial.oracle.op_checker
        ), analysis

    def _find_ill_formed_dependents(
        self, ops: list[Op], model: Program, op_checker: OpChecker
    ) -> list[Op]:
        """Returns the ops after an ill-formed one, if its wrong types make any of them ill formed.

        Whatever fails among those ops is not a bug of its own.
        """
        faulty = (
            [op for op in ops if op_checker.describe_op_violation(op)]
            if self.session.options.all
            else []
        )
        later = [op for op in subgraphs.find_dependent_ops(faulty, model) if op not in ops]
        if not (
            ill_formed_count := sum(bool(op_checker.describe_op_violation(op)) for op in later)
        ):
            return []
        self.file_bugs.incomplete_reasons.append(
            f"the {len(later)} ops after the ill-formed {queries.get_label(faulty[0])} were not "
            "tried: "
            f"its wrong types spread, and {ill_formed_count} of them are ill formed too"
        )
        return later

    def _find_single_failing_op(self, analysis: TriggerAnalysis, case: Case) -> Case:
        """Looks for one op that fails by itself, where no diagnostic points at one.

        Rare kinds of op are tried first. If none is found, this returns `case`.
        """
        program, command = case.program, analysis.oracle.check.command
        ops = (
            subgraphs.list_function_body_compute_ops(program)
            if program and not case.diagnostic_uids
            else []
        )
        if (
            not program
            or len(ops) < MIN_OPS_TO_TRY_ALONE
            or not self.session.options.all
            or drivers.get_driver(command).stops_in_model_codegen(command)
        ):
            return case
        counts = collections.Counter(map(queries.get_label, ops))
        ops.sort(key=lambda op: -counts[queries.get_label(op)])
        kinds = {(command, subgraphs.get_size_independent_op_key(op)): op for op in ops}
        untried = (kind for kind in reversed(kinds) if kind not in self._passing_kinds)
        single_op_programs = (
            (kind, subgraphs.extract_subgraph(program, [kinds[kind]])) for kind in untried
        )
        cases = (
            (kind, Case.from_program(subgraph)) for kind, subgraph in single_op_programs if subgraph
        )
        interesting = analysis.tester.find_first(
            (((kind, op_case), op_case) for kind, op_case in cases),
            lambda item, verdict: self._passing_kinds.add(item[0]) if verdict.passes else None,
        )
        return interesting[0][1] if interesting else case

    def _find_triggers(self, analysis: TriggerAnalysis, subgraph: Case) -> dict[Trigger, Case]:
        """Returns the causes of the subgraph's failure, each with a case that shows it.

        The first is that of the subgraph as it is. Each later one shows once the attributes that
        the one before needs are dropped.
        """
        case_by_trigger: dict[Trigger, Case] = {}
        case: Case | None = subgraph
        while case and len(case_by_trigger) < MAX_TRIGGERS:
            trigger, needed = analysis.find_trigger(case)
            if trigger in case_by_trigger or (case_by_trigger and not needed):
                break
            case_by_trigger[trigger] = case
            case = analysis.drop_trigger_if_still_failing(case, needed)
        return case_by_trigger

    def _iter_ops_with_same_trigger(
        self, analysis: TriggerAnalysis, model: Program, ops: list[Op], trigger: Trigger
    ) -> Iterator[tuple[Op, dict[Trigger, Case]]]:
        """Yields the other ops of the model that are named like `ops[0]` and have the same cause.

        Each comes with its causes. An op that has only other causes stays in the model, to be found
        when it fails there.
        """
        labels, label = set(map(queries.get_label, ops)), queries.get_label(ops[0])
        others = [
            op
            for op in subgraphs.list_function_body_compute_ops(model)
            if op not in ops and queries.get_label(op) == label
        ]
        neighborhoods = (
            (
                op,
                subgraphs.extract_subgraph(
                    model, subgraphs.find_neighbor_ops(op, labels, len(ops) - 1, model)
                ),
            )
            for op in others
        )
        cases = ((op, Case.from_program(subgraph)) for op, subgraph in neighborhoods if subgraph)
        triggers_by_kind: dict[object, dict[Trigger, Case]] = {}
        for (op, case), verdict in analysis.tester.test_cases((pair, pair[1]) for pair in cases):
            if (
                verdict.is_interesting
                and (kind := subgraphs.get_size_independent_op_key(op)) not in triggers_by_kind
            ):
                triggers_by_kind[kind] = self._find_triggers(
                    analysis, analysis.reduce_by_cuts(case)
                )
            if verdict.is_interesting and any(map(trigger.is_same_bug, triggers_by_kind[kind])):
                yield (
                    op,
                    {
                        trigger if trigger.is_same_bug(other) else other: c
                        for other, c in triggers_by_kind[kind].items()
                    },
                )

    def _is_cut_artifact(self, analysis: TriggerAnalysis, subgraph: Case) -> bool:
        """Whether the subgraph fails only because earlier bugs were cut out of the model.

        A cut moves values into the signature. Their types may fail there, or an op may need one of
        them to be a constant, such as a size.
        """
        assert subgraph.program
        at_cuts = [value for value in subgraph.program.values if value.uid in self._cut_value_uids]
        if not at_cuts:
            return False
        identity_program = subgraphs.build_identity_program(subgraph.program, at_cuts)
        folded = subgraphs.replace_size_args_with_constants(subgraph.program, at_cuts)
        if (
            identity_program
            and analysis.tester.test_case(Case.from_program(identity_program)).is_interesting
        ):
            return True
        return folded is not None and analysis.tester.test_case(Case.from_program(folded)).passes

    def _find_ops_adjacent_to_cuts(self, model: Program) -> list[Op]:
        ops = subgraphs.list_function_body_compute_ops(model)
        return [
            op
            for op in ops
            if any(v.uid in self._cut_value_uids for v in (*op.operands, *op.results))
        ]

    def _remove_ops(self, program: Program, ops: list[Op]) -> Program:
        rest = subgraphs.remove_ops(program, ops) if ops else None
        if rest is None:
            names = ", ".join(dict.fromkeys(map(queries.get_label, ops))) or "what fails"
            raise UsageError(f"{names} cannot be cut out")
        self._cut_value_uids |= subgraphs.find_argument_and_return_uids(
            rest
        ) - subgraphs.find_argument_and_return_uids(program)
        return rest

    def _get_source_location_or_label(self, op: Op, model: Program) -> str:
        return locations.get_source_location(op, model, str(self.path)) or queries.get_label(op)

    def _record_occurrence(
        self, failing_input: FailingInput, trigger: Trigger, subgraph: Case, locations: list[str]
    ) -> None:
        assert subgraph.program
        directory = self.classifier.runner.session.create_directory()
        failure = failing_input.check.failure
        self.session.blobs.write_text(subgraph.text, directory / "plain")
        self.session.blobs.write_text(
            printer.to_text(subgraph.program, locations=True), directory / "located"
        )
        file = InputFile(
            directory / "plain", compute_digest(subgraph.text), located=directory / "located"
        )
        signature = classification.compute_failure_signature(failing_input.check)
        rank = (subgraph.size.working_ops, len(subgraph.text))
        self.file_bugs.occurrences.append(
            Occurrence(
                str(self.path),
                failure.kind,
                failure.summary,
                signature,
                trigger,
                file,
                rank,
                tuple(locations),
                self._current_file,
            )
        )
