"""The passes, each of which lists the edits of one kind that might shrink a program.

Passes do no I/O and know nothing of the search. `base` defines what a pass is, and `registry` lists
the passes in order. Most other files hold the passes for one topic, such as `cut` or `sizes`;
`size_variables` and `encodings` work out for `sizes` which numbers must change together.
`statements` and `text` edit plain text, for inputs that cannot be parsed.
"""
