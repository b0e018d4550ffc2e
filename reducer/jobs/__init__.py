"""What the commands do. A job is a function from a `Session` to what it has found.

Each one loads its input, starts the test, searches, explains the result and writes it.
"""
