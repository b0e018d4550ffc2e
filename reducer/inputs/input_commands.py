"""Pairs the programs in an input with the commands that may fail on them."""

from typing import NamedTuple

from interestingness import Command, TestSpec, UsageError
from interestingness.commands import programs
from reducer.compiler.argv import Argv
from reducer.compiler.opt import OptTool
from reducer.compiler.toolchain import Toolchain
from reducer.inputs import lit, load, opt_reader, program_extraction, python_hints, replay
from reducer.inputs.opt_reader import ParsedInput
from reducer.inputs.source import InputFile, Source, list_split_input_chunks
from reducer.inputs.untrusted_commands import ArgumentFilter
from reducer.session import Session, timeouts


class InputCommand(NamedTuple):
    file: InputFile
    command: Command
    tools: list[OptTool]  # the opt tools that may be able to parse the file

    def parse_input_file(self, session: Session) -> ParsedInput:
        return session.call(
            opt_reader.parse_with_first_working_tool,
            self.file,
            self.tools,
            timeouts.get_input_read_timeout(session.options),
        )


def list_input_commands(source: Source, spec: TestSpec, session: Session) -> list[InputCommand]:
    """Returns the pairs of a program and a command to try, the likeliest to fail first."""
    options = session.options
    if options.test is None and not options.command:
        pairs = [
            (file, spec.build_untrusted_command(argv))
            for file, argv in _list_embedded_commands(source, session)
        ]
        return [
            InputCommand(
                file,
                untrusted_command,
                Toolchain.from_test(spec, session, untrusted_command).candidate_opt_tools,
            )
            for file, untrusted_command in pairs
        ]
    if options.test is None:
        command = spec.from_argv(options.command)
    else:
        command = spec.from_test(options.test, options.test_arguments, options.test_must_fail)
    files = load.list_input_files(source, spec, session, session.create_directory())
    tools = Toolchain.from_test(spec, session, command).candidate_opt_tools
    return [InputCommand(file, command, tools) for file in files]


def _list_embedded_commands(source: Source, session: Session) -> list[tuple[InputFile, Argv]]:
    """Returns the commands that the input itself gives, in its log, RUN lines or footer."""
    names = [
        line.tool for text in source.extracted_texts for line in lit.parse_run_lines(text, session)
    ]
    compilers = programs.find_compilers(
        (programs.resolve_to_own_tool_if_missing(name, session.cwd) for name in names), session.cwd
    )
    tools = Toolchain(session, tuple(compilers)).candidate_opt_tools
    argument_filter = ArgumentFilter(session, [*compilers, *(tool.program for tool in tools)])
    try:
        if source.log:
            return [replay.LogReplay(source.log, session).find_failing_command(argument_filter)]
        texts = list(
            map(
                argument_filter.sanitize_reproducer_pipeline,
                program_extraction.list_program_texts(source, tools),
            )
        )
        if starts := [
            start
            for text in texts
            for start in _list_run_line_commands(text, source, argument_filter)
        ]:
            return starts
        if source.is_reproducer and source.original:
            file = source.to_input_file(texts[0]) if texts else source.original
            return replay.list_reproducer_commands(file, argument_filter, session)
    finally:
        if argument_filter.note:
            session.note("input", argument_filter.note)
    if source.path.suffix == ".py":
        python_hints.raise_python_script_error(session.options.input)
    cause = (
        "has no RUN line that starts by giving %s to an MLIR tool"
        if any(map(lit.has_run_line, source.extracted_texts))
        else "is no crash reproducer, log or lit test"
    )
    raise UsageError(
        f"{session.options.input!r} {cause}, so it does not say how it fails. "
        "Add the command: mreduce FILE -- iree-compile {} ..., or --test SCRIPT."
    )


def _list_run_line_commands(
    text: str, source: Source, argument_filter: ArgumentFilter
) -> list[tuple[InputFile, Argv]]:
    starts = []
    for line in lit.parse_run_lines(text, argument_filter.session):
        argv = line.build_argv(source.path, argument_filter)
        chunks = list_split_input_chunks(text, line.split_marker) if line.split_marker else [text]
        starts += [(source.to_input_file(chunk), argv) for chunk in chunks]
    return list(dict.fromkeys(starts))
