"""Applies edits to a copy of a program and repairs what they break. Nothing here does I/O.

An edit is a function that changes a `Draft`, the working copy that `draft` defines.
`repair.apply_edits` makes the draft, runs the edits, and turns the outcome into a well-formed
program. `signature` has the helpers that change functions and calls. `undefined` finds the reads of
undefined data that an edit would add, and `loads` keeps a kernel reading its bindings. `size`
defines when one program is smaller than another.
"""
