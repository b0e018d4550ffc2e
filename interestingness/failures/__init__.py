"""The kinds of failure: what each keeps of a run, and when another run shows the same.

`failure.py` has the base class and the simple kinds. `crash.py`, `sanitizer.py` and `diagnostic.py`
parse a compiler's output, with `frames.py` for stack traces and `llvm_verifier.py` for LLVM's own
messages. `classification.py` picks the most severe of the three. `numeric.py` compares tensors.
"""
