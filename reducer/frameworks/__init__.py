"""Runs ONNX and torch programs in their own frameworks, and writes them as models.

`interpreter.py` walks a function, and `kernels.py` sends each op to the frameworks' child process,
where `onnx_kernels.py` or `torch_kernels.py` runs it. `spill.py` moves the tensors to disk when
memory runs short. `onnx_model.py` and `torch_module.py` write a program as a model, and `extras.py`
says which frameworks are installed.
"""
