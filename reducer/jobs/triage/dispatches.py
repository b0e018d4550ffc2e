"""Compiles each dispatch of a model by itself, to find all failures of codegen in one round."""

import re
from collections.abc import Iterator
from pathlib import Path

from interestingness import Command, Limits
from interestingness.commands import fast_paths
from interestingness.commands.command import TMPDIR_PLACEHOLDER
from interestingness.execution.runner import RunContext
from reducer.compiler.drivers import IREE
from reducer.ir import Op, Program, printer
from reducer.passes import cut
from reducer.session import SessionRunner

_DIRECTORY = "dispatches"
_LINE = re.compile(r'input\.mlir":(\d+):')


def iter_failing_dispatch_ops(
    runner: SessionRunner, command: Command, program: Program, limits: Limits
) -> Iterator[list[Op]]:
    """Yields, for each dispatch that does not compile, the ops of the model that went into it."""
    session, fastest = runner.session, fast_paths.list_commands_fastest_first(command)[0]
    session.report_progress("compiling each dispatch", program.op_count)
    dumping = IREE.with_dispatch_dump(fastest, f"{TMPDIR_PLACEHOLDER}/{_DIRECTORY}")

    def dump(context: RunContext) -> list[str]:
        context.run_and_observe(dumping)
        return [
            session.blobs.read_text(path)
            for path in sorted(Path(context.workdir.tmp, _DIRECTORY).glob("*"))
        ]

    write = session.blobs.create_file_writer(printer.to_text(program))
    sources = session.call(runner.local.run_in_fresh_workdir, write, dump, limits)
    dispatch_command = IREE.with_hal_executable_mode(fastest)
    lines = [sorted(set(map(int, _LINE.findall(text)))) for text in sources]
    # Drop the scratch directory's name, so that a resumed run finds the same text in the journal.
    texts = [re.sub(r'"[^"\n]*/input\.mlir"', '"input.mlir"', text) for text in sources]
    started = [runner.submit_run_on_text(dispatch_command, text, limits) for text in texts]
    for dispatch_lines, run in zip(lines, started, strict=True):
        if session.wait_for_result(run).run.status:
            outer = (
                op
                for source_op in printer.find_ops_at_lines(program, dispatch_lines)
                for op in (source_op, *source_op.iter_ancestors())
            )
            yield list(
                dict.fromkeys(
                    op
                    for op in outer
                    if cut.is_directly_in_function_or_module(op) and cut.is_removable(op, program)
                )
            )
