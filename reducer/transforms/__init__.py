"""Transformations of a program that are no reduction passes. They build on the edits of `passes/`.

`variants` lists changes that may make a failure go away, `subgraphs` extracts ops for triage, and
`anonymization` removes weights and names.
"""
