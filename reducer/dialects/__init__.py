"""What mreduce knows about ops, with one `Dialect` for each prefix of op names.

`dialect` defines the base class. `upstream`, `tosa_hlo`, `llvm`, `circt`, `iree`, `torch` and
`onnx` subclass it. Other packages ask through `queries`, which finds the right dialect.
`op_checker` checks that edited ops are still well formed. For that it relies on `bounds`, on
PyTorch (`torch_checker`), on torch-mlir's shape library (`torch_shape_library`) and on ONNX
(`onnx_checker`, `onnx_nodes`). PyTorch and ONNX run in a child process, which gets single ops from
`op_extraction`. `byte_sizes` keeps the sizes of IREE's buffers right.
"""

from reducer.dialects.dialect import Trait

__all__ = ["Trait"]
