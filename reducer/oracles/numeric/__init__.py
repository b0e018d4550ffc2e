"""The oracle for a program that compiles cleanly and computes wrong numbers.

`expected_mismatch.py` turns the options of `options.py` into a `Comparison` (`comparison.py`), and
learns what is wrong. Results come from a compiler (`backend.py`) or a framework (`framework.py`),
and `arguments.py` and `tensors.py` read and write their tensors.

`rounds.py` drives the search. Each round records the tensor of every value (`intermediates.py`),
finds the op where the error starts (`origin.py`), and shrinks the program with the passes of
`passes.py`. `oracle.py` judges each case, and `cross_checks.py` cross-checks the result.
"""
