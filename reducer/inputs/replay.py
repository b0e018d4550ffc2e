"""Finds the command for an input that names its own passes: a crash reproducer or a log."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from interestingness import NotReproducedError, Run, TestSpec, UsageError
from interestingness.commands import programs
from interestingness.commands.command import FILE_PLACEHOLDER, format_shell_command
from interestingness.execution.tool_queries import query_flags
from interestingness.failures import frames
from reducer.compiler import argv as commands
from reducer.compiler import diagnostics, drivers, logs
from reducer.compiler.argv import Argv
from reducer.compiler.drivers.iree import PLACEHOLDER_PASS
from reducer.compiler.logs import Dump, Log
from reducer.compiler.opt import OptTool
from reducer.compiler.toolchain import Toolchain
from reducer.inputs import opt_reader
from reducer.inputs.source import InputFile
from reducer.inputs.untrusted_commands import ArgumentFilter
from reducer.ir import MODULE, Program, printer, reproducer_metadata
from reducer.ir.pipeline import PipelinePass
from reducer.session import Session, SessionRunner, timeouts

EARLIER_DUMPS = 6  # with threads, the dumps of other functions come in between


def _format_opt_flag_hint(session: Session) -> str:
    verb = "Use" if session.options.opt else "Name with --opt"
    return f"{verb} the tool of the build that wrote it."


def list_reproducer_commands(
    file: InputFile, argument_filter: ArgumentFilter, session: Session
) -> list[tuple[InputFile, Argv]]:
    starts: list[tuple[InputFile, Argv]] = []
    unknown: list[str] = []
    tools = Toolchain(session).candidate_opt_tools
    if file.producer is not None and (
        program := opt_reader.parse_with_first_working_tool(file, tools).program
    ):
        file = InputFile.from_text(printer.to_text(program, locations=True), session.blobs)
    text = session.blobs.read_text(file.path)
    if (filtered := argument_filter.sanitize_reproducer_pipeline(text)) != text:
        file = InputFile.from_text(filtered, session.blobs)
    for tool in tools:
        if not (program := opt_reader.parse_with_first_working_tool(file, [tool]).program):
            continue
        passes = reproducer_metadata.get_pipeline(program.resources)
        if any(PLACEHOLDER_PASS in str(pipeline_pass) for pipeline_pass in passes):
            return [_build_iree_compile_command(program, passes, session)]
        missing = [
            pipeline_pass.name
            for pipeline_pass in passes
            if not tool.supports_flag(f"--{pipeline_pass.name}")
        ]
        unknown += missing
        if not missing:
            argv = (
                programs.get_invocation_name(tool.program),
                FILE_PLACEHOLDER,
                commands.RUN_REPRODUCER,
                *commands.DISCARD_OUTPUT,
            )
            starts.append((file, argv))
    if not starts:
        tried = ", ".join(tool.program.name for tool in tools) or "no opt tool is installed"
        cause = f"knows its pass {unknown[0]!r}" if unknown else "can read this reproducer"
        raise UsageError(f"no opt tool {cause} ({tried}). {_format_opt_flag_hint(session)}")
    return starts


def _build_iree_compile_command(
    program: Program, passes: Sequence[PipelinePass], session: Session
) -> tuple[InputFile, Argv]:
    """Builds an `iree-compile` command for a reproducer whose pipeline cannot be run.

    IREE leaves out the passes inside its adaptors, but the IR is still the compiler's input.
    """
    argv = drivers.IREE.build_argv_for_pipeline_targets(passes)
    if argv is None:
        raise UsageError(
            f"this reproducer cannot be replayed: IREE wrote {PLACEHOLDER_PASS!r} in place of its "
            "passes. Give the command that wrote it: mreduce FILE -- iree-compile {} YOUR-FLAGS"
        )
    session.note(
        "input",
        f"IREE left passes out of this reproducer, so trying `{format_shell_command(argv)}`; if "
        "the failure "
        "needs more flags, give your own command after `--`",
    )
    without_footer = replace(
        program, resources=reproducer_metadata.without_pipeline(program.resources)
    )
    return InputFile.from_text(printer.to_text(without_footer, locations=True), session.blobs), argv


class LogReplay:
    def __init__(self, path: Path, session: Session) -> None:
        self.session = session
        self.log = Log(path, session.blobs)
        dumps = self.log.dumps
        failed = (index for index, dump in enumerate(dumps) if dump.has_failed)
        self.last = next(failed, len(dumps) - 1)
        latest = dumps[max(0, self.last - 2) : self.last + 1]
        self.messages = Run(
            1, "".join(self.log.read_ir_and_messages(dump)[1] for dump in latest), 0
        )
        self.failure = diagnostics.classify_run(self.messages)

    def iter_dumps_before_failure(self) -> Iterator[InputFile]:
        """Yields the IR before the failure, the latest first.

        A failed pass's own dump comes last.
        """
        dumps = self.log.dumps[: self.last + 1]
        good = [dump for dump in dumps if not dump.has_failed]
        texts = [self._build_latest_module_text(good)] if good else []
        texts += [self.log.read_ir(dump) for dump in reversed(good[-EARLIER_DUMPS:])]
        texts += [self.log.read_ir(dump) for dump in dumps if dump.has_failed]
        # A dump may end with a footer, which an old tool would run.
        tools = [tool.program for tool in Toolchain(self.session).candidate_opt_tools]
        for text in dict.fromkeys(
            map(
                ArgumentFilter(self.session, tools).sanitize_reproducer_pipeline,
                filter(None, texts),
            )
        ):
            yield InputFile.from_text(text, self.session.blobs)

    def _build_latest_module_text(self, dumps: Sequence[Dump]) -> str:
        """Returns the last dump of a whole module, updated with the later dumps of its symbols."""
        latest: dict[tuple[str, str], Dump] = {}
        for dump in reversed(dumps):
            name, symbol = self.log.read_root_op_name_and_symbol(dump)
            if name == MODULE:
                text = self.log.read_ir(dump)
                for head, part in reversed(latest.items()):
                    text = logs.replace_symbol_op_with_dump(text, self.log.read_ir(part), head)
                return text
            if symbol:
                latest.setdefault((name, symbol), dump)
        return ""

    def list_suspect_passes(self, tool: OptTool) -> list[tuple[PipelinePass, str | None]]:
        """Returns the passes that may have failed, each with the op that it ran on."""
        dumps = self.log.dumps[max(0, self.last + 1 - EARLIER_DUMPS) : self.last + 1]
        named = dumps[-1:] if dumps[-1].has_failed else [d for d in reversed(dumps) if d.is_before]
        registered = {flag[2:] for flag in query_flags(tool.program, self.session.scratch)}
        if named:
            passes = (
                (d.pipeline_pass, d.anchor or self.log.read_root_op_name_and_symbol(d)[0])
                for d in named
                if d.pipeline_pass
            )
            return [
                (pipeline_pass, anchor)
                for pipeline_pass, anchor in dict.fromkeys(passes)
                if pipeline_pass.name in registered
            ]
        # After a crash, only the stack trace names the pass.
        trace = " ".join(frame.function for frame in frames.parse_first_trace(self.messages.output))
        classes = re.findall(r"(\w+?)(?:Pass)?::runOnOperation\b", trace)
        class_names = [name.lower() for name in classes if "Adaptor" not in name][:1]
        names = (
            name
            for name in sorted(registered)
            if name.replace("-", "").endswith(tuple(class_names))
        )
        return [(PipelinePass((), name), None) for name in names]

    def find_failing_command(self, argument_filter: ArgumentFilter) -> tuple[InputFile, Argv]:
        tools = Toolchain(self.session).candidate_opt_tools
        suspects = {tool.program: self.list_suspect_passes(tool) for tool in tools}
        for file in self.iter_dumps_before_failure():
            for tool in (tool for tool in tools if suspects[tool.program]):
                read = opt_reader.parse_with_first_working_tool(file, [tool])
                # An invalid dump gives the message with no pass at all.
                if read.program and read.opt and read.opt.is_verifier_enabled:
                    for pipeline_pass in argument_filter.drop_unsafe_pass_options(
                        list(_iter_anchored_passes(suspects[tool.program], read.program))
                    ):
                        argv = commands.build_opt_argv(
                            [programs.get_invocation_name(tool.program)], [pipeline_pass]
                        )
                        if self._shows_logged_failure(self._run_untrusted(argv, file)):
                            return file, argv
        names = dict.fromkeys(
            repr(pipeline_pass.name)
            for tool_suspects in suspects.values()
            for pipeline_pass, _ in tool_suspects
        )
        cause = (
            f"no valid dump in the log fails again under {' or '.join(names)}"
            if names
            else "the log names no failing pass that an installed opt tool knows"
        )
        fix = (
            _format_opt_flag_hint(self.session)
            if self.log.dumps[-1].is_before and self.log.dumps[-1].anchor
            else "Log again with --mlir-print-ir-before-all --mlir-print-ir-module-scope "
            "--mlir-disable-threading."
        )
        raise NotReproducedError(f"{cause}. {fix} Or reduce the model itself.")

    def _run_untrusted(self, argv: Argv, file: InputFile) -> Run:
        session = self.session
        spec = TestSpec(session.directory / "input.mlir", session.cwd)
        command = spec.build_untrusted_command(argv)
        limits = session.create_limits(
            timeouts.get_first_run_timeout(session.options, timeouts.BATCH_RUN_TIMEOUT)
        )
        runner = SessionRunner.from_test(spec, session).local
        return session.call(runner.run_and_observe, command, file.write, limits).run

    def _shows_logged_failure(self, run: Run) -> bool:
        failure = diagnostics.classify_run(run) if run.status else None
        if failure is None or self.failure is None:
            return failure is not None
        # The log may come from another machine, where the frames are others.
        return (
            failure.kind == self.failure.kind
            if self.failure.is_always_bug
            else self.failure.matches(run)
        )


def _iter_anchored_passes(
    suspects: Sequence[tuple[PipelinePass, str | None]], program: Program
) -> Iterator[PipelinePass]:
    for pipeline_pass, anchor in suspects:
        names = [anchor] if anchor else [MODULE, *(op.name for op in program.functions)]
        for name in dict.fromkeys(names):
            for path in commands.list_anchor_paths(program, name):
                yield replace(pipeline_pass, anchors=path)
