"""Asks the compiler for the IR that each pass got, and for the pass that failed."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from interestingness import Command
from interestingness.commands import fast_paths
from interestingness.commands.budget import Resource
from interestingness.commands.command import NO_THREADS_FLAG
from reducer.compiler import argv as commands
from reducer.compiler import drivers
from reducer.compiler.drivers.iree import PLACEHOLDER_PASS
from reducer.compiler.logs import Log
from reducer.compiler.opt import DUMP_EACH_PASS, GENERIC_FLAGS, OptTool
from reducer.ir import MODULE, Program, parser, printer, reproducer_metadata
from reducer.ir.pipeline import PipelinePass
from reducer.ir.syntax import ParseError
from reducer.oracles.failure.oracle import FailureOracle
from reducer.session import timeouts

# These are the numbers of passes before the failure to try, where one pass is not enough.
WINDOW_SIZES = (1, 2, 4, 8, 16, 64, 256)
DUMP_SLOWDOWN = 5  # printing the IR for each pass makes a compile this much slower
_TIMING = ("--mlir-timing", "--mlir-timing-display=list")
# At most this many runs of the slowest pass are tried. It runs once for each function or dispatch.
MAX_SLOWEST_RUNS = 16


@dataclass(frozen=True)
class PassInput:
    """IR from the middle of a pipeline, and passes to run on it."""

    program: Program
    passes: tuple[PipelinePass, ...]

    @functools.cached_property
    def text(self) -> str:
        return printer.to_text(self.program)


class Tracer:
    """Reruns the compiler to trace it. The runs leave files to read, so none goes to a cluster."""

    def __init__(self, oracle: FailureOracle, text: str, opt: OptTool) -> None:
        self.runner, session = oracle.runner, oracle.session
        self.command = fast_paths.list_commands_fastest_first(oracle.command)[0]
        self.write = session.blobs.create_file_writer(text)
        self.opt = opt
        self.failure = oracle.failure
        self.limits = session.create_limits(
            timeouts.get_recheck_timeout(session.options, oracle.without_early_stop().seconds)
        )
        self.directory = session.create_directory()
        self.get_stage_before = functools.cache(self._load_pass_input)

    def iter_failing_or_slowest_pass_inputs(self) -> Iterator[PassInput]:
        """Yields the failing pass with the IR that it got.

        Both come from a local crash reproducer, which has the pass's options and nesting.
        """
        if self.command.budget:  # A blow-up leaves no reproducer, but the log names the slow pass.
            yield from filter(
                None,
                map(
                    self.get_stage_before,
                    self.log.find_slowest_pass_dump_indices()[:MAX_SLOWEST_RUNS],
                ),
            )
            return
        # Constant evaluation runs a pipeline of its own, which would be reported instead.
        without_consteval = drivers.get_driver(self.command).without_constant_evaluation(
            self.command
        )
        for command in filter(None, (self.command, without_consteval)):
            path = self.directory / "reproducer.mlir"
            path.unlink(missing_ok=True)
            self._run_compiler(
                command.with_flags(
                    f"--mlir-pass-pipeline-crash-reproducer={path}",
                    "--mlir-pass-pipeline-local-reproducer", NO_THREADS_FLAG,
                    *GENERIC_FLAGS,
                )
            )  # fmt: skip
            if not path.exists():
                return
            program = self._parse_dump(self.opt.session.blobs.read_text(path))
            passes = reproducer_metadata.get_pipeline(program.resources) if program else []
            if program and passes and "consteval" not in passes[0].name:
                yield PassInput(_strip_reproducer_pipeline(program), tuple(passes))
                return

    @functools.cached_property
    def log(self) -> Log:
        path = self.directory / "log"
        command = self.command.with_flags(*DUMP_EACH_PASS, *GENERIC_FLAGS)
        if (budget := command.budget) and budget.resource is Resource.TIME:
            command = replace(command.with_flags(*_TIMING), budget=budget.scale(DUMP_SLOWDOWN))
        self._run_compiler(replace(command, log_path=str(path)))
        return Log(path, self.opt.session.blobs)

    def _load_pass_input(self, index: int) -> PassInput | None:
        """Returns the IR of one dump of the log, and the pass that it was given to."""
        dump = self.log.dumps[index]
        program = self._parse_dump(self.log.read_ir(dump))
        if program is None or dump.pipeline_pass is None:
            return None
        paths = commands.list_anchor_paths(program, dump.anchor or MODULE)
        # The dump spells out default options, which can act differently, so prefer the typed pass.
        typed = [
            pipeline_pass
            for pipeline_pass in commands.parse_pipeline_flag(self.command.argv)
            if pipeline_pass.name == dump.pipeline_pass.name
        ]
        passes = [
            replace(typed[0] if len(typed) == 1 else dump.pipeline_pass, anchors=path)
            for path in paths
        ]
        return PassInput(_strip_reproducer_pipeline(program), tuple(passes))

    def iter_growing_pipeline_slices(
        self, end: int, following: tuple[PipelinePass, ...]
    ) -> Iterator[PassInput]:
        """Yields snapshots of the 1, 2, 4, ... passes before dump `end`, and then `following`."""
        counts = dict.fromkeys(min(count, end) for count in WINDOW_SIZES)
        return filter(None, (self.get_pipeline_slice(end, count, following) for count in counts))

    def get_pipeline_slice(
        self, end: int, count: int, following: tuple[PipelinePass, ...] = ()
    ) -> PassInput | None:
        """Returns the `count` passes before dump `end`, with the IR that the first of them got."""
        stages = list(filter(None, map(self.get_stage_before, range(end - count, end))))
        passes: list[PipelinePass] = []
        for stage in reversed(stages):
            new = [
                pipeline_pass
                for pipeline_pass in stage.passes
                if PLACEHOLDER_PASS not in str(pipeline_pass)
            ]
            passes = new + passes if passes[: len(new)] != new else passes
        return PassInput(stages[0].program, (*passes, *following)) if passes else None

    def _run_compiler(self, command: Command) -> None:
        self.runner.session.call(
            self.runner.local.run_and_observe, command, self.write, self.limits
        )

    def _parse_dump(self, text: str) -> Program | None:
        try:
            return parser.parse(text)
        except ParseError:  # a reproducer may ignore the flag that asks for the generic form
            printed = self.opt.run_and_print_ir(
                self.opt.session.blobs.create_file_writer(text), *GENERIC_FLAGS
            ).text
            return parser.parse(printed) if printed else None


def _strip_reproducer_pipeline(program: Program) -> Program:
    return replace(program, resources=reproducer_metadata.without_pipeline(program.resources))
