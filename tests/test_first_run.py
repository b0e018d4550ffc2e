"""The run of the input as typed."""

from types import SimpleNamespace

from interestingness import Command, Observation, Run
from interestingness.execution.process import RunStopReason
from reducer.inputs.input_commands import InputCommand
from reducer.inputs.source import InputFile
from reducer.options import Options
from reducer.oracles.failure.first_run import FirstRun
from reducer.session import SessionRunner
from reducer.session.session import Listener, open_session


def test_first_run_is_retried_after_shared_memory_stop():
    outcomes = iter([Run(None, "", 1, RunStopReason.SHARED_MEMORY), Run(1, "error: no", 1)])
    runner = SimpleNamespace(run_and_observe=lambda *_: Observation(next(outcomes), None, True))
    with open_session(Options("-"), Listener()) as session:
        attempt = InputCommand(InputFile.from_text("module {}", session.blobs), Command.from_argv(["my-opt", "{}"]), [])
        assert FirstRun(SessionRunner(session, runner, runner), attempt, finds_launches=False).wait().run.output == "error: no"
