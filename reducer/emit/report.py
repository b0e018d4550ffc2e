"""The bug report in Markdown, to paste into an issue."""

from pathlib import Path

from interestingness.commands.command import format_shell_command
from reducer.emit import markdown
from reducer.emit.markdown import format_code_block, format_inline_code
from reducer.finding import Evidence, Finding, Reproducer, Topic

FILE_NAMES = ("reduced.mlir", "source.mlir")  # of the two reproducers


def format_report(finding: Finding) -> str:
    """The finding must have its `evidence`."""
    evidence = finding.evidence
    assert evidence
    is_numeric = finding.inputs is not None
    sections = (
        _build_numeric_sections(finding, evidence)
        if is_numeric
        else _build_failure_sections(finding, evidence)
    )
    others = (
        f"- {format_inline_code(Path(bug.file).name)}: {format_inline_code(bug.summary)}"
        for bug in finding.other_bugs or ()
    )
    versions = [(tool, format_inline_code(version)) for tool, version in evidence.versions.items()]
    triggers = finding.list_claim_sentences(Topic.NEEDS)
    sections |= {
        "What the failure needs": "\n".join(
            f"- {markdown.format_escaped_sentence(sentence)}" for sentence in triggers
        ),
        "Nearest passing variant": format_code_block(evidence.nearest_passing, "diff"),
        "Op graph": markdown.format_mermaid_flowchart(evidence.graph) if evidence.graph else "",
        "Other failures seen on the way": "\n".join(others),
        "Versions": markdown.format_table(("Tool", "Version"), versions),
    }
    kind = "Wrong result" if is_numeric else finding.failure.kind.capitalize()
    return markdown.format_document(
        f"{kind}: {format_inline_code(evidence.summary[:100])}", sections
    )


def _build_failure_sections(finding: Finding, evidence: Evidence) -> dict[str, str]:
    blocks = [
        f"`{name}`:\n\n{_format_ir_block(reproducer)}\n"
        f"\n{format_code_block(format_shell_command(reproducer.command, name), 'sh')}"
        for name, reproducer in zip(FILE_NAMES, evidence.reproducers, strict=False)
    ]
    return {
        "Diagnosis": _format_paragraphs(finding.list_claim_sentences(Topic.DIAGNOSIS)),
        "Failure": f"{format_inline_code(evidence.summary)}\n\n"
        f"{format_code_block(evidence.output)}",
        "Reproducer": blocks[0],
        "Top frames": format_code_block("\n".join(evidence.frames)),
        "How the reproducer was checked": _format_paragraphs(
            finding.list_claim_sentences(Topic.CHECKED)
        ),
        "Which pass": _format_paragraphs(finding.list_claim_sentences(Topic.ISOLATE)),
        **_build_shared_sections(finding, evidence),
        "From the source level": "".join(blocks[1:]),
    }


def _build_numeric_sections(finding: Finding, evidence: Evidence) -> dict[str, str]:
    rows = [
        (format_inline_code(step.name), format_inline_code(step.operand_and_result_ranges or "-"))
        for step in finding.origin or ()
    ]
    origin = "The error is born in the first op, and the others lead to that one.\n\n"
    origin += markdown.format_table(("Op", "Ranges of its operands and its result"), rows)
    cross_checks = [
        cross_check for cross_check in (finding.cross_check, finding.precision) if cross_check
    ]
    return {
        "Diagnosis": _format_paragraphs(finding.list_claim_sentences(Topic.DIAGNOSIS)),
        "Where it starts": origin if rows else "",
        "Which pass": _format_paragraphs(finding.list_claim_sentences(Topic.ISOLATE)),
        "What the pass changes": format_code_block(evidence.pass_diff, "diff"),
        **_build_shared_sections(finding, evidence),
        "Reproducer": _format_ir_block(evidence.reproducers[0]),
        "Inputs": format_code_block("\n".join(evidence.inputs)),
        "Worst elements": format_code_block("\n".join(finding.worst or ())),
        "Wrong, or only rounding?": _format_paragraphs(cross_checks),
        "Commands": format_code_block(evidence.script, "sh"),
    }


def _build_shared_sections(finding: Finding, evidence: Evidence) -> dict[str, str]:
    pattern = (
        _format_paragraphs(finding.list_claim_sentences(Topic.PATTERN)),
        format_code_block(evidence.pattern_diff, "diff"),
    )
    workarounds = (
        _format_paragraphs(finding.list_claim_sentences(Topic.WORKAROUND)),
        format_code_block("\n".join(evidence.workarounds), "sh"),
    )
    return {
        "Which pattern": "\n\n".join(filter(None, pattern)),
        "Workarounds": "\n\n".join(filter(None, workarounds)),
        "Releases": _format_paragraphs(finding.list_claim_sentences(Topic.RELEASES)),
    }


def _format_ir_block(reproducer: Reproducer) -> str:
    block = format_code_block(reproducer.ir, "mlir")
    return (
        block if reproducer.is_whole else f"{block}\n\nThis is shortened; attach the file itself."
    )


def _format_paragraphs(sentences: list[str]) -> str:
    return "\n\n".join(map(markdown.format_escaped_sentence, sentences))
