"""Reads and writes textual pass pipelines.

A pipeline becomes a flat list with one `PipelinePass` for each pass. For example,
`builtin.module(func.func(cse))` is the pass `cse` with the anchors `builtin.module` and
`func.func`.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import override

from reducer.ir.syntax import STRING, ParseError

_TOKEN = re.compile(rf"{STRING}|'[^']*'|[(){{}}\[\],\s]")
_ELEMENT = re.compile(r"([\w.<>:$-]+)\s*(?:\((.*)\)|\{(.*)\})?", re.DOTALL)
_CHECKER = re.compile(r"(^|-)(verify|check|validate)(-|$)")
_CONVERSION = re.compile(r"(^|-)(convert|to|lower|legalize|decompose)(-|$)")
MAX_NESTING = 50


@dataclass(frozen=True)
class PipelinePass:
    anchors: tuple[str, ...]  # The ops that the pass is nested under, outermost first.
    name: str
    options: tuple[str, ...] = ()

    @override
    def __str__(self) -> str:
        return self.name + (f"{{{' '.join(self.options)}}}" if self.options else "")

    @property
    def is_verification_pass(self) -> bool:
        """Whether the name suggests a pass that only reports what an earlier pass did."""
        return bool(_CHECKER.search(self.name))

    @property
    def is_conversion(self) -> bool:
        """Whether the name suggests a pass whose job is to replace ops with lower ones."""
        return bool(_CONVERSION.search(self.name))


def _split_top_level(text: str, separators: str) -> list[str]:
    parts, depth, start = [], 0, 0
    for token in _TOKEN.finditer(text):
        depth += (token.group() in "({[") - (token.group() in ")}]")
        if depth == 0 and token.group() in separators:
            parts.append(text[start : token.start()])
            start = token.end()
    if depth:
        raise ParseError(f"unbalanced brackets in the pipeline {text[:60]!r}")
    return [part.strip() for part in (*parts, text[start:]) if part.strip()]


def parse(pipeline: str, anchors: tuple[str, ...] = ()) -> list[PipelinePass]:
    passes = []
    for element in _split_top_level(pipeline, ","):
        match = _ELEMENT.fullmatch(element)
        if not match or len(anchors) > MAX_NESTING:
            raise ParseError(f"cannot read {element[:60]!r} in the pass pipeline")
        name, nested, options = match.groups()
        if nested is not None:
            passes += parse(nested, (*anchors, name))
        else:
            passes.append(
                PipelinePass(anchors, name, tuple(_split_top_level(options or "", " \n\t")))
            )
    return passes


def to_text(passes: Sequence[PipelinePass], depth: int = 0) -> str:
    parts: list[str] = []
    for anchor, group in itertools.groupby(
        passes, lambda pipeline_pass: pipeline_pass.anchors[depth : depth + 1]
    ):
        inner = list(group)
        parts += [f"{anchor[0]}({to_text(inner, depth + 1)})"] if anchor else map(str, inner)
    return ", ".join(parts) or "builtin.module()"


def iter_pass_simplifications(pipeline_pass: PipelinePass) -> Iterator[PipelinePass]:
    """Yields the pass with no options, then with each option dropped, then with less nesting."""
    if pipeline_pass.options:
        yield replace(pipeline_pass, options=())
    for option in pipeline_pass.options if len(pipeline_pass.options) > 1 else ():
        yield replace(
            pipeline_pass,
            options=tuple(other for other in pipeline_pass.options if other != option),
        )
    if len(pipeline_pass.anchors) > 2:
        yield replace(pipeline_pass, anchors=(pipeline_pass.anchors[0], pipeline_pass.anchors[-1]))
