"""Puts ops that were pasted without their function into one."""

import re
from collections.abc import Sequence

from interestingness import UsageError
from reducer.compiler.opt import GENERIC_FLAGS, OptTool
from reducer.dialects import queries
from reducer.edits import repair, signature
from reducer.edits.draft import Draft
from reducer.ir import parser, printer
from reducer.ir.syntax import STRING

MAX_ARGUMENTS = 100  # each costs a run of the opt tool
_HEADER = re.compile(r"(?:[ \t]*(?://.*|[#!].*)?\n)*")
_BARE = re.compile(r"\s*(%|\w+\.[\w.]+ %)")
_RETURN = re.compile(r"(?m)^\s*(?:(?:func\.|util\.)?return\b.*\s*)?\}?\s*\Z")
_UNDECLARED = re.compile(r":(\d+):(\d+): error: use of undeclared SSA value")
_OTHER_TYPE = re.compile(r"use of value '(%[^']+)' expects different type.*: '(.*)' vs 'none'")


def starts_with_op_outside_function(text: str) -> bool:
    header = _HEADER.match(text)
    return _BARE.match(text, header.end() if header else 0) is not None


def wrap_if_values_undeclared(text: str, tools: Sequence[OptTool]) -> str:
    """Wraps the text in a function if it uses values that it does not define."""
    ops = _RETURN.sub("", text, count=1)
    for tool in tools:
        if _UNDECLARED.search(
            tool.run_and_print_ir(tool.session.blobs.create_file_writer(ops)).run.output
        ):
            return _wrap_in_function(text, tool)
    return text


def _wrap_in_function(text: str, tool: OptTool) -> str:
    """Adds arguments one by one, as the tool's errors name each missing value and its type."""
    body, mark, footer = text.partition("{-#")
    header = _HEADER.match(body)
    start = header.end() if header else 0
    types: dict[str, str] = {}
    ops = _RETURN.sub("", body[start:], count=1)
    while len(types) <= MAX_ARGUMENTS:
        arguments = ", ".join(f"{name}: {type}" for name, type in types.items())
        function_text = (
            f"{body[:start]}func.func @main({arguments}) {{\n{ops}\nreturn\n}}\n{mark}{footer}"
        )
        printed = tool.run_and_print_ir(
            tool.session.blobs.create_file_writer(function_text), *GENERIC_FLAGS
        )
        if printed.text is not None:
            return _with_unused_values_returned(printed.text, types)
        if typed := _OTHER_TYPE.search(printed.run.output):
            types[typed[1]] = re.sub(
                rf"({STRING})|' \(aka .*", lambda part: part[1] or "", typed[2]
            )
            continue
        location = _UNDECLARED.search(printed.run.output)
        rest = (
            function_text.split("\n")[int(location[1]) - 1][int(location[2]) - 1 :]
            if location
            else ""
        )
        if not (name := re.match(r"%[\w$.-]+", rest)) or name.group() in types:
            break
        types[name.group()] = "none"
    raise _create_missing_function_error("mreduce cannot make one for them")


def _with_unused_values_returned(generic: str, types: dict[str, str]) -> str:
    """Makes the function return its unused values, or the compiler would delete their ops."""
    program = parser.parse(generic)
    for name, type in types.items():
        if queries.is_compile_time_type(type):
            raise _create_missing_function_error(f"the constant {name} is missing")
    if op := next((op for op in program.ops if queries.get_label(op) != op.name), None):
        raise _create_missing_function_error(
            f"the meaning of {queries.get_label(op)} depends on its attributes"
        )
    function = program.functions[0]
    values = [value for op in function.blocks[0].ops for value in op.results]
    unused = [v for v in values if not program.users(v) and queries.is_returnable_type(v.type)]

    def append_newly_unused_to_return(draft: Draft) -> None:
        signature.list_return_ops(draft.op(function))[0].operands = list(
            map(draft.get_cloned_value, unused)
        )

    return printer.to_text(repair.apply_edits(program, [append_newly_unused_to_return]) or program)


def _create_missing_function_error(reason: str) -> UsageError:
    return UsageError(f"these ops lack their function, and {reason}. Paste the whole function.")
