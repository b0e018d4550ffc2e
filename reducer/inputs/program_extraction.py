"""Finds the programs in a text file. The opt tool has the last word on what is MLIR.

A file that the tool parses is tested as it is. Only from one that it rejects does mreduce take off
what may be a wrapping: line prefixes, prose, Markdown or Python.
"""

from collections.abc import Collection, Sequence

from reducer.compiler.argv import is_split_flag
from reducer.compiler.opt import OptTool, PrintResult
from reducer.inputs import opt_reader
from reducer.inputs.source import InputFile, Source, list_split_input_chunks
from reducer.session import timeouts

# The opt tool is not asked whether a larger log is plain IR, since it would parse all the dumps
# before it met the first message.
MAX_PARSED_LOG_BYTES = 64 << 20


def list_program_texts(source: Source, tools: Sequence[OptTool]) -> list[str]:
    """Returns the texts to test, the likeliest first. A lit file is not yet split into chunks."""
    if not source.original or source.extracted_texts in ([], [source.text]):
        return source.extracted_texts
    parse_error = _get_parse_error(source.original, tools)
    if parse_error is None:
        return [source.text]
    # The bug may be in the parser, or no tool may know the dialect. Then nothing ever parses.
    chunks = (
        source.to_input_file(chunk)
        for extracted in source.extracted_texts
        for chunk in list_split_input_chunks(extracted)
    )
    is_wrapped = opt_reader.error_indicates_non_ir_text(source.text, parse_error) or any(
        _get_parse_error(chunk, tools) is None for chunk in chunks
    )
    return source.extracted_texts if is_wrapped else [source.text]


def list_program_files(
    source: Source, tools: Sequence[OptTool], arguments: Collection[str]
) -> list[InputFile]:
    """Returns the files for a command with these `arguments`, the likeliest to fail first."""
    original = source.original
    if original is None:
        return []
    if source.log:
        is_asked = original.path.stat().st_size <= MAX_PARSED_LOG_BYTES
        return [original] if is_asked and _is_accepted_by_any_tool(original, tools) else []
    is_split = any(map(is_split_flag, arguments))
    input_files = []
    for text in list_program_texts(source, tools):
        whole_file = source.to_input_file(text)
        chunks = [
            source.to_input_file(chunk) for chunk in list_split_input_chunks(text) if chunk != text
        ]
        if chunks and not is_split and _is_accepted_by_any_tool(whole_file, tools):
            # Its chunks may need each other, and one that is invalid alone would fail for that.
            input_files += [
                whole_file,
                *(chunk for chunk in chunks if _is_accepted_by_any_tool(chunk, tools)),
            ]
        else:
            input_files += chunks or [whole_file]
    return input_files or [original]


def _is_accepted_by_any_tool(file: InputFile, tools: Sequence[OptTool]) -> bool:
    return any(_print_ir_with_tool(file, tool).text is not None for tool in tools)


def _get_parse_error(file: InputFile, tools: Sequence[OptTool]) -> str | None:
    """Returns the first tool's output if no tool parses the file, and None if one does."""
    unverified = [tool.without_verifier() for tool in tools if tool.can_run_passes]
    outputs = []
    for tool in (*tools, *unverified):
        printed = _print_ir_with_tool(file, tool)
        if printed.text is not None:
            return None
        outputs.append(printed.run.output)
    return next(iter(outputs), "")


def _print_ir_with_tool(file: InputFile, tool: OptTool) -> PrintResult:
    return tool.run_and_print_ir(
        file.write, timeout=timeouts.get_input_read_timeout(tool.session.options)
    )
