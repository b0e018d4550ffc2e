"""What mreduce can ask of a compiler. The answers here hold for any tool built on MLIR."""

from collections.abc import Iterator, Sequence

from interestingness import FILE_PLACEHOLDER, Command
from interestingness.commands import programs
from reducer.compiler import argv as commands
from reducer.compiler.argv import SPLIT_FLAG, Argv
from reducer.ir import Program


class Driver:
    def get_input_dump_flags(self, program: str) -> Argv:
        """Returns the flags that make a compiler dump its input, for a build with no opt tool."""
        return ()

    def list_phases(self, command: Command) -> Sequence[str]:
        """Returns the phases after which the command can be stopped, in order."""
        return ()

    def with_stop_after_phase(self, command: Command, phase: str) -> Command:
        """Returns the command, changed to stop after one of its phases."""
        raise ValueError(f"{command.compiler} has no phase {phase!r}")

    def with_phase_dumps(self, command: Command) -> Command:
        """Returns the command, changed to leave a file for each phase that it completes."""
        return command

    def get_failing_phase(self, files: list[str] | None) -> str | None:
        """Returns the phase that failed, given the files that `with_phase_dumps` left."""
        return None

    def parse_failing_phase_upper_bound(self, output: str) -> str | None:
        """Returns the last phase that can have failed, if the compiler's messages tell."""
        return None

    def without_constant_evaluation(
        self, command: Command, phase: str | None = None
    ) -> Command | None:
        """Returns the command with compile-time evaluation of constants turned off.

        Returns None if the compiler does not evaluate constants by compiling them, or if `phase` is
        given and is not the phase that does so.
        """
        return None

    def without_executable_serialization(self, command: Command) -> Command | None:
        """Returns a command that runs the same passes, but not the backend or the linker.

        This is for a command that has no phases to stop after. It is None for any other.
        """
        return None

    def without_threading(self, command: Command) -> Command:
        """Returns the command without threads, if they only waste time on a small program."""
        return command

    def stops_in_model_codegen(self, command: Command) -> bool:
        """Whether a command on a whole model has been made to stop after generating its kernels."""
        return False

    def iter_fallback_commands(self, command: Command, fastest: Command) -> Iterator[Argv]:
        """Yields commands that compile the same input, and may avoid a bug of this one.

        `fastest` is the command as the search runs it, which shows how early it fails.
        """
        return iter(())

    def list_boolean_workaround_flags(self, help_text: str) -> list[str]:
        """Returns each switch that may avoid a bug, on and off."""
        return []

    def iter_opt_level_and_limit_commands(self, command: Command, help_text: str) -> Iterator[Argv]:
        """Yields the command with another optimisation level, or with a higher limit."""
        return iter(())

    def changes_target(self, argv: Sequence[str], original: Sequence[str]) -> bool:
        return False

    def describe_workaround_side_effects(
        self, argv: Sequence[str], original: Sequence[str]
    ) -> list[str]:
        """Says what the user gives up by running `argv` in place of `original`."""
        return []

    def find_tuning_attributes(self, text: str) -> set[str]:
        """Returns the names of the attributes by which this IR steers codegen."""
        return set()

    def with_codegen_input_dump(self, command: Command) -> Command | None:
        """Returns a command that prints the IR which codegen gets."""
        return None

    def get_flag_alias(self, flag: str) -> str:
        """Returns the flag as other releases spell it."""
        return flag

    def without_f64_demotion(self, command: Command) -> Command:
        """Returns the command, changed so that it does not narrow f64 to f32."""
        return command

    def list_progressive_compile_commands(self, command: Command) -> list[Command]:
        """Returns commands that run more and more of the passes. The last one runs them all."""
        return [command]

    def with_inferred_start_phase(self, command: Command, program: Program) -> Command:
        """Returns the command that compiles on from this IR, which comes from a pass's dump."""
        return command

    def with_target_device_ir_dump(self, command: Command) -> Command | None:
        """Returns a command that prints IR with the target in it, if the compiler writes it in."""
        return None

    def iter_lit_run_commands(
        self, tool: str, flags: Sequence[str], fastest: Command
    ) -> Iterator[Argv]:
        """Yields ways to write the command in a RUN line, its repository's usual style first.

        `fastest` is the command as the search ran it. The last way is the command as it is.
        """
        if not programs.has_opt_tool_name(tool):
            yield (tool, *flags, FILE_PLACEHOLDER, *commands.DISCARD_OUTPUT)
            return
        if pipeline_passes := commands.parse_pipeline_flag(flags):
            others = [argument for argument in flags if "pass-pipeline=" not in argument]
            pass_flags = [
                f"--{pipeline_pass.name}={' '.join(pipeline_pass.options)}".removesuffix("=")
                for pipeline_pass in pipeline_passes
            ]
            yield (tool, FILE_PLACEHOLDER, *others, *pass_flags, SPLIT_FLAG)
        yield (tool, FILE_PLACEHOLDER, *flags, SPLIT_FLAG)
        yield (tool, FILE_PLACEHOLDER, *flags)
