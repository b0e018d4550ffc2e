"""Formats a count with its noun in the singular or the plural."""


def format_counted_noun(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number:,} {noun}s"
