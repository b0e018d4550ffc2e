"""Lists the subgraphs of a large program to try right after its first run."""

from collections.abc import Iterator, Sequence

from interestingness.failures import diagnostic
from reducer.edits import repair
from reducer.ir import MODULE, Block, Op, Program, locations, printer
from reducer.options import Options
from reducer.passes import cut, slices
from reducer.search import schedule

MIN_LARGE_OPS = 200  # ops; a smaller program is tested too quickly to gain from cutting it first
# If more ops have the diagnostic's location, it is a line of Python that they share.
MAX_DIAGNOSTIC_OPS = 3


def is_large_program(program: Program) -> bool:
    return program.op_count >= MIN_LARGE_OPS


def format_empty_module(program: Program) -> str:
    """Returns an empty module with the program's footer, which may hold the pipeline."""
    module = Op(MODULE)
    module.regions = [[Block(module)]]
    return printer.to_text(Program(module, {}, program.resources))


def find_diagnostic_ops(output: str, program: Program) -> tuple[Op, ...]:
    """Finds the ops of a large program that a diagnostic on the user's text points at."""
    diagnostic_locations = (
        diagnostic.parse_first_error_locations(output)[:1] if is_large_program(program) else []
    )
    for file, line in diagnostic_locations:
        location = f"{'input.mlir' if file.endswith('/input.mlir') else file}:{line}"
        ops = [
            op
            for op in program.ops
            if locations.get_source_location(op, program, "input.mlir") == location
        ]
        if len(ops) <= MAX_DIAGNOSTIC_OPS:
            return tuple(ops)
    return ()


def iter_first_cut_subgraphs(
    program: Program, diagnostic_ops: Sequence[Op], options: Options
) -> Iterator[Program]:
    """Yields subgraphs of the program to try: slices around the diagnostic ops, and then its
    halves.
    """
    for edit in (
        slices.slice_around_ops(program, list(diagnostic_ops))
        if schedule.is_pass_selected("locate", options)
        else ()
    ):
        if subgraph := repair.apply_edits(program, [edit], options.keep_signature):
            yield subgraph
    yield from _iter_program_halves(program, options)


def _iter_program_halves(program: Program, options: Options) -> Iterator[Program]:
    is_steered = options.only_passes or options.skipped_passes or options.passes_with
    edits = [] if is_steered or options.hang else list(cut.cut_ops(program))
    middle = len(edits) // 2
    for dropped in (edits[:middle], edits[middle:]) if len(edits) >= MIN_LARGE_OPS else ():
        if half := repair.apply_edits(program, dropped, options.keep_signature):
            yield half
