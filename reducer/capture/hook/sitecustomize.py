"""Records the compiles that run inside a Python process. `mreduce capture` puts it on PYTHONPATH.

It runs in the user's own environment, so it imports nothing of mreduce, and nothing that is slow.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

VARIABLE = "MREDUCE_CAPTURE"  # the directory for the records
INPUT, DETAILS, FAILED = "input", "details.json", "failed"
ELIDED_BYTES = 1 << 16  # A larger weight is left out of the IR that is kept in case of a crash.
MAX_ELISION_SECONDS = 0.5


def create_compile_record(directory: str, argv: list[str], test: str, pid: int) -> str:
    """Starts the record of one compile, and returns its directory. The caller adds the input."""
    import json
    import tempfile
    import time

    record_directory = tempfile.mkdtemp(prefix=f"{time.time_ns()}-{pid}-", dir=directory)
    with open(os.path.join(record_directory, DETAILS), "w", encoding="utf-8") as file:
        json.dump({"argv": argv, "test": test.rpartition(" (")[0]}, file)
    return record_directory


def delete_or_mark_record_failed(directory: str, has_succeeded: bool) -> None:
    import contextlib
    import shutil

    if has_succeeded:
        shutil.rmtree(directory, ignore_errors=True)
        return
    with contextlib.suppress(OSError):  # Without the marker, it is collected when its process ends.
        open(os.path.join(directory, FAILED), "wb").close()


def _run_and_record_compile(
    run: Callable[[], Any],
    describe: Callable[[], list[str]],
    write: Callable[[str], None],
    rewrite: Callable[[str], None] | None = None,
) -> Any:
    """`describe` returns the command. `write` saves the IR first, and `rewrite` after a failure."""
    import contextlib

    record_directory, test = "", os.environ.get("PYTEST_CURRENT_TEST", "")
    try:
        record_directory = create_compile_record(
            os.environ[VARIABLE], describe(), test, os.getpid()
        )
        write(os.path.join(record_directory, INPUT))
    except Exception:  # A compile that cannot be recorded must still run.
        delete_or_mark_record_failed(record_directory, has_succeeded=True)
        return run()
    has_succeeded = False
    try:
        result = run()
        has_succeeded = result is not False
        return result
    finally:
        if rewrite and not has_succeeded:
            with contextlib.suppress(Exception):
                rewrite(os.path.join(record_directory, "whole"))
                os.replace(
                    os.path.join(record_directory, "whole"), os.path.join(record_directory, INPUT)
                )
        delete_or_mark_record_failed(record_directory, has_succeeded)


class _Snapshot:
    """The IR before a pipeline. A clone shares its weights, so it costs no copy of them."""

    can_elide = True  # Older bindings cannot leave out a resource, or encode it first.

    def __init__(self, operation: Any) -> None:
        self._operation = operation

    def clone_and_write_without_weights(self, path: str) -> None:
        import time

        self._operation, start = self._operation.operation.clone(False).operation, time.monotonic()
        if _Snapshot.can_elide:
            try:
                text = self._operation.get_asm(
                    binary=True, print_generic_op_form=True, enable_debug_info=True,
                    large_elements_limit=ELIDED_BYTES // 4, large_resource_limit=2 * ELIDED_BYTES,
                )  # fmt: skip
            except TypeError:
                _Snapshot.can_elide = False
            else:
                _Snapshot.can_elide = time.monotonic() - start < MAX_ELISION_SECONDS
                with open(path, "wb") as file:
                    file.write(text)
                return
        self.write(path)

    def write(self, path: str) -> None:
        with open(path, "wb") as file:
            self._operation.write_bytecode(file)


def _find_bundled_tool(module: Any, name: str) -> str:
    """The package's own binary, so that the failure is replayed with the same build."""
    directory = os.path.dirname(module.__file__)
    candidates = (os.path.join(directory, up, "_mlir_libs", name) for up in (".", ".."))
    return next((os.path.normpath(path) for path in candidates if os.path.isfile(path)), name)


def _patch_pass_manager(module: Any) -> None:
    original, parse = module.PassManager.run, module.PassManager.parse
    # A pipeline prints as all its passes, of which the tool may not register each by itself.
    as_given: dict[str, str] = {}
    name = "iree-opt" if module.__name__.startswith("iree") else "torch-mlir-opt"

    def parse_and_record_pipeline(pipeline: str, *args: Any, **kwargs: Any) -> Any:
        manager = parse(pipeline, *args, **kwargs)
        as_given[str(manager)] = pipeline
        return manager

    def run(manager: Any, operation: Any, *args: Any, **kwargs: Any) -> Any:
        def describe() -> list[str]:
            pipeline = as_given.get(str(manager), str(manager))
            return [_find_bundled_tool(module, name), "{}", f"--pass-pipeline={pipeline}"]

        snapshot = _Snapshot(operation)
        return _run_and_record_compile(
            lambda: original(manager, operation, *args, **kwargs),
            describe,
            snapshot.clone_and_write_without_weights,
            snapshot.write,
        )

    module.PassManager.run, module.PassManager.parse = run, staticmethod(parse_and_record_pipeline)


def _patch_iree_invocation(module: Any) -> None:
    invocation, initialize = module.Invocation, module._initializeGlobalCL
    execute, run_passes = invocation.execute, invocation.execute_text_pass_pipeline
    set_flags = module.Session.set_flags
    global_flags: list[str] = []

    def create_bytecode_writer(self: Any) -> Callable[[str], None]:
        def write(path: str) -> None:
            output = module.Output.open_file(path)
            self.output_ir_bytecode(output)
            output.keep()
            output.close()

        return write

    def execute_and_record(self: Any, *args: Any, **kwargs: Any) -> Any:
        def describe() -> list[str]:
            flags = getattr(self._session, "_mreduce_flags", ())
            return [_find_bundled_tool(module, "iree-compile"), "{}", *global_flags, *flags]

        return _run_and_record_compile(
            lambda: execute(self, *args, **kwargs), describe, create_bytecode_writer(self)
        )

    def run_and_record_passes(self: Any, text_pipeline_spec: str) -> Any:
        argv = [
            _find_bundled_tool(module, "iree-opt"),
            "{}",
            f"--pass-pipeline=builtin.module({text_pipeline_spec})",
        ]
        return _run_and_record_compile(
            lambda: run_passes(self, text_pipeline_spec), lambda: argv, create_bytecode_writer(self)
        )

    def set_and_record_flags(session: Any, *flags: str) -> Any:
        """`get_flags` would leave out a flag that is set to its default, and some others."""
        result = set_flags(session, *flags)
        session._mreduce_flags = (*getattr(session, "_mreduce_flags", ()), *flags)
        return result

    def initialize_and_record_flags(*arguments: str) -> Any:
        global_flags[:] = arguments[1:]
        return initialize(*arguments)

    invocation.execute = execute_and_record
    invocation.execute_text_pass_pipeline = run_and_record_passes
    module._initializeGlobalCL = initialize_and_record_flags
    module.Session.set_flags = set_and_record_flags


_PATCHES = {
    "iree.compiler.api.ctypes_dl": _patch_iree_invocation,
    "iree.compiler.passmanager": _patch_pass_manager,
    "torch_mlir.passmanager": _patch_pass_manager,
}


class _Patcher:
    """An import hook that patches one of those modules as soon as it has loaded."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        others = (finder for finder in sys.meta_path if finder is not self and name in _PATCHES)
        spec: Any = next(
            filter(None, (finder.find_spec(name, path, target) for finder in others)), None
        )
        if spec is None:
            return None
        load = spec.loader.exec_module

        def load_and_patch(module: Any) -> None:
            load(module)
            try:
                _PATCHES[name](module)
            except AttributeError as error:
                print(f"mreduce cannot capture the compiles of {name}: {error}", file=sys.stderr)

        spec.loader.exec_module = load_and_patch
        return spec


def _install_import_hook() -> None:
    """Also loads the `sitecustomize` that this one hides, if there is any."""
    here = os.path.dirname(__file__)
    sys.path[:] = [directory for directory in sys.path if directory != here]
    sys.meta_path.insert(0, _Patcher())
    this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this_module)


if __name__ == "sitecustomize" and VARIABLE in os.environ:
    _install_import_hook()
