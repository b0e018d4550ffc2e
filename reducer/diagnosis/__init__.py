"""Runs the compiler to explain a result: which pass fails, what the failure needs, and so on.

Each module takes a reduced `Problem` and returns plain data, which a job puts into its `Finding`.
"""
