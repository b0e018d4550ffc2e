"""Finds the tool that can read the input, and reads it."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from interestingness import UsageError, format_output_excerpt
from reducer.compiler.opt import GENERIC_FLAGS, OptTool, PrintResult
from reducer.dialects import queries
from reducer.inputs import embedded_ir, weights
from reducer.inputs.source import InputFile
from reducer.ir import Program, parser
from reducer.ir.syntax import LimitError, ParseError
from reducer.session import timeouts

_ERROR = re.compile(r":(\d+):\d+: error: (.{1,120})")
_MISSING_DEFINITION = re.compile(
    r"undeclared SSA value|undefined symbol alias|undefined block|never defined"
)
_FOREIGN = re.compile(r"unexpected character|expected operation name in quotes|expected '\"'")


@dataclass(frozen=True)
class ParsedInput:
    opt: OptTool | None
    program: Program | None  # None if it can only be reduced as text
    error: str = ""
    paste_error: str = ""  # the message for the user, if a bad paste is why it cannot be parsed

    @functools.cached_property
    def program_with_filled_weights(self) -> Program | None:
        """The program with ones for its elided weights; None if it lacks no weights."""
        return self.program and weights.fill_elided_weights(self.program)


def parse_with_first_working_tool(
    file: InputFile, tools: Sequence[OptTool], timeout: float | None = None
) -> ParsedInput:
    rejections: list[PrintResult] = []
    unverified = [tool.without_verifier() for tool in tools if tool.can_run_passes]
    write = replace(file, path=file.located or file.path).write
    for tool in [*tools, *unverified]:
        printed = tool.run_and_print_ir(write, *GENERIC_FLAGS, timeout=timeout)
        if printed.text is None:
            rejections.append(printed)
            continue
        try:
            program = parser.parse(printed.text)
        except LimitError as error:
            raise UsageError(f"the input is too large: {error}. Give a smaller input.") from None
        except ParseError as error:
            return ParsedInput(None, None, f"its generic form is not understood ({error})")
        program.shows_locations = queries.has_op_that_needs_location(program)
        candidate_timeout = timeouts.get_candidate_read_timeout(printed.run.seconds)
        return ParsedInput(replace(tool, timeout=candidate_timeout), program)
    if not tools:
        return ParsedInput(None, None, "no opt tool was found; name one with --opt")
    if run := tools[0].find_empty_module_failure():
        reason = f"{tools[0].program.name} {run.describe_exit()} even on an empty module"
        if tools[0].session.options.opt:
            raise UsageError(
                f"{reason}. Repair it, or drop --opt.\n{format_output_excerpt(run.output, 5)}"
            )
        return ParsedInput(None, None, reason)
    if file.producer is not None:
        fix = "" if tools[0].session.options.opt else ", or name that tool with --opt"
        raise UsageError(
            f"{tools[0].program.name} ({tools[0].get_version()}) cannot read this bytecode, which "
            "was "
            f"written by {file.producer}. Print it as text with the opt tool of that version"
            f"{fix}.\n{format_output_excerpt(rejections[0].run.output, 3)}"
        )
    first = re.search(r"error: .{1,120}", rejections[0].run.output)
    reason = first.group() if first else f"it {rejections[0].run.describe_exit()}"
    paste_error = _describe_truncated_or_non_ir_input(
        tools[0].session.blobs.read_text(file.path), rejections[0].run.output
    )
    return ParsedInput(
        None, None, f"{tools[0].program.name} cannot read it ({reason})", paste_error
    )


def _describe_truncated_or_non_ir_input(text: str, output: str) -> str:
    """Returns a message if a bad paste caused the parser's error, or else an empty string."""
    error = _ERROR.search(output)
    if error is None:
        return ""
    location = (
        f"at line {error[1]} ({error[2]}): {_get_source_line_of_error(error, text).strip()[:80]!r}"
    )
    if embedded_ir.count_unclosed_braces(text) or _MISSING_DEFINITION.search(error[2]):
        return f"part of the input is missing, {location}. Give all of it."
    if error_indicates_non_ir_text(text, output):
        return f"the input has text that is no MLIR, {location}. Leave only the IR in the file."
    return ""


def error_indicates_non_ir_text(text: str, output: str) -> bool:
    """Whether the parser's `output` says that it met something which is no op at all."""
    error = _ERROR.search(output)
    if error is None:
        return False
    is_word = re.search(r"custom op '\w+' is unknown", error[2])
    if _FOREIGN.search(error[2]) or (
        is_word and not embedded_ir.is_mlir_statement(_get_source_line_of_error(error, text))
    ):
        return True
    return not any(map(embedded_ir.is_mlir_statement, text.split("\n")))


def _get_source_line_of_error(error: re.Match[str], text: str) -> str:
    return "".join(text.split("\n")[int(error[1]) - 1 : int(error[1])])
