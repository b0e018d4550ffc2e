"""Written by mreduce. Run it to import the module to MLIR, and to give that to the failing command."""

import os
import subprocess
import sys
import tempfile

import torch


class Model(torch.nn.Module):
    def forward(self, x0, x1):
        v0 = torch.ops.aten.index.Tensor_hacked_twin(x1, [x0])
        return v0


example_inputs = (
    torch.zeros([1], dtype=torch.int32),
    torch.ones([1], dtype=torch.float32),
)
dynamic_shapes = None
command = ['torch-mlir-opt', '{}', '--torch-backend-to-linalg-on-tensors-backend-pipeline', '-o', '/dev/null']


def to_mlir():
    program = torch.export.export(Model(), example_inputs, dynamic_shapes=dynamic_shapes)
    from torch_mlir import ir
    from torch_mlir.dialects.torch import register_dialect
    from torch_mlir.extras.fx_importer import FxImporter

    register_dialect(context := ir.Context())
    importer = FxImporter(context=context)
    importer.import_frozen_program(program)
    return str(importer.module)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "module.mlir")
        with open(path, "w") as file:
            file.write(to_mlir())
        sys.exit(subprocess.run([path if word == "{}" else word for word in command]).returncode)
