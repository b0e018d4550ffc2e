"""Turns what a job has found into files: the result, a report, a lit test. It runs nothing."""
