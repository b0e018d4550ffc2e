"""Writes `OUT.py`: a PyTorch module, and the code that gives it to the failing command."""

from collections.abc import Sequence

from interestingness.commands.command import FILE_PLACEHOLDER_PATTERN

MARKER = '"""Written by mreduce.'
_SCRIPT = '''{mark} Run it to import the module to MLIR, and to give that to the failing command."""

import os
import re
import subprocess
import sys
import tempfile

import torch


{module}command = {command!r}


def to_mlir():
    program = torch.export.export(Model(), example_inputs, dynamic_shapes=dynamic_shapes)
{importing}
    importer.import_frozen_program(program)
    return str(importer.module)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        path = os.path.join(directory, "module.mlir")
        with open(path, "w") as file:
            file.write(to_mlir())
        argv = [re.sub({pattern!r}, lambda _: path, word) for word in command]
        sys.exit(subprocess.run(argv).returncode)
'''
_IREE = """    from iree.compiler.extras.fx_importer import FxImporter

    importer = FxImporter()"""
_TORCH_MLIR = """    from torch_mlir import ir
    from torch_mlir.dialects.torch import register_dialect
    from torch_mlir.extras.fx_importer import FxImporter

    register_dialect(context := ir.Context())
    importer = FxImporter(context=context)"""


def format_torch_repro_script(module: str, command: Sequence[str]) -> bytes:
    importing = _TORCH_MLIR if any("torch-mlir" in argument for argument in command) else _IREE
    return _SCRIPT.format(
        mark=MARKER,
        module=module,
        command=list(command),
        pattern=FILE_PLACEHOLDER_PATTERN,
        importing=importing,
    ).encode()
