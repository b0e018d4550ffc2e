"""The command line: one click command a file, and the live display."""
