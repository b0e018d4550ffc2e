"""The one way from an input to the files that a test is given. Every command uses it."""

from pathlib import Path

from interestingness import TestSpec, UsageError
from reducer.compiler.toolchain import Toolchain
from reducer.inputs import fragments, models, program_extraction, replay
from reducer.inputs.source import InputFile, Source
from reducer.session import Session


def list_input_files(
    source: Source, spec: TestSpec, session: Session, directory: Path
) -> list[InputFile]:
    """Returns the programs in the input, the likeliest to fail first. There is at least one.

    A model is imported into `directory`. What was done to the input is left in `source.note`.
    """
    toolchain = Toolchain.from_test(spec, session)
    if source.model:
        return [models.import_model_file(source, toolchain, directory)]
    tools = toolchain.candidate_opt_tools
    files = program_extraction.list_program_files(source, tools, spec.references.words)
    if source.log:
        files += replay.LogReplay(source.log, session).iter_dumps_before_failure()
    if not files:
        raise UsageError(f"the log {source.path.name!r} holds no IR. Give the whole log.")
    if len(source.extracted_texts) == 1 == len(files) and fragments.starts_with_op_outside_function(
        source.extracted_texts[0]
    ):
        text = session.blobs.read_text(files[0].path)
        if (completed := fragments.wrap_if_values_undeclared(text, tools)) != text:
            source.note = "its ops were put into a function"
            return [InputFile.from_text(completed, session.blobs)]
    return files
