"""Reads what LLVM's own verifier prints, which has no `error:` in it.

Each message is a sentence on a line of its own, followed by the LLVM IR that it is about.
"""

import re

_METADATA = r"!\d+ = |!DI\w+\(|<0x[0-9a-f]+> = "
_VALUE = r"(?:ptr|label|i\d+)(?: addrspace\(\d+\))? [@%]|\S[^\n]*\* @"
_INSTRUCTION = r"  +(?:%\S+ = [a-z]+ |(?:tail )?call |invoke |ret |br |store |#dbg_)"
_LLVM_IR = rf"{_METADATA}|{_VALUE}|{_INSTRUCTION}"
_MLIR_DIAGNOSTIC = r"[^\n]*(?:error|warning|note|remark): "
_SENTENCE = r"[\w!#'][^\n]*[^\n{:]"
_MESSAGE = re.compile(
    rf"^(?!{_LLVM_IR}|{_MLIR_DIAGNOSTIC})({_SENTENCE})\n(?={_LLVM_IR})", re.MULTILINE
)


def parse_messages(output: str) -> list[str]:
    return _MESSAGE.findall(output)
