"""Turns a file, in whatever form the user has it, into a program.

`source.py` loads the file, with `unpack.py` for archives and encodings, `line_prefixes.py` for
timestamps and colors, and `embedded_ir.py` for IR inside other text. `load.py` lists the programs
in it, with `program_extraction.py`, `fragments.py`, and `models.py`, which runs an importer.
`opt_reader.py` parses one with an opt tool, and `weights.py` fills in its elided weights.

`input_commands.py` pairs each program with a command. If the user gave none, `lit.py` or
`replay.py` takes it from the input, and `untrusted_commands.py` screens it.
"""
