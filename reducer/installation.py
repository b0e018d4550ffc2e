"""Writes the shell command that installs a missing package, for the user's own setup."""

import importlib.metadata
import importlib.util
import json
import shlex
import shutil
from collections.abc import Sequence

from interestingness.commands.python_environment import PythonEnvironment

DISTRIBUTION = "mlir-mreduce"
_EXTRAS = {"dask": "distributed", "pytorch": "torch", "torch": "torch_mlir"}  # with their modules
# The newest Python that each of these packages has a build for.
_NEWEST_PYTHON = {"onnxruntime": (3, 14)}


def format_install_command(requirement: str, python: PythonEnvironment) -> str:
    executable = str(python.executable)
    install = shlex.join([executable, "-m", "pip", "install", requirement])
    if "pip" in python.modules:
        return install
    if shutil.which("uv"):
        return shlex.join(["uv", "pip", "install", "--python", executable, requirement])
    return f"{shlex.quote(executable)} -m ensurepip && {install}"


def describe_missing_package(
    package: str, purpose: str, environments: Sequence[PythonEnvironment]
) -> str:
    """Returns an error message. mreduce would find `package` in any of `environments`."""
    newest = _NEWEST_PYTHON.get(package)
    usable = [python for python in environments if not newest or python.version <= newest]
    # pip refuses to change the Python of a Linux distribution, so a virtual environment is better.
    usable.sort(key=lambda python: not (python.prefix / "pyvenv.cfg").exists())
    if usable:
        return f"{purpose} needs {package}. Run `{format_install_command(package, usable[0])}`."
    assert newest
    version = ".".join(map(str, newest))
    installed = [extra for extra, module in _EXTRAS.items() if importlib.util.find_spec(module)]
    requirement = shlex.quote(
        f"{DISTRIBUTION}[{','.join([package, *installed])}] @ {_get_install_source_url()}"
    )
    command = (
        f"uv tool install --force --python {version} {requirement}"
        if shutil.which("uv")
        else f"python{version} -m venv mreduce-env && mreduce-env/bin/pip install {requirement}"
    )
    return (
        f"{purpose} needs {package}, which has no build for a Python after {version}. "
        f"Install mreduce on that version: `{command}`."
    )


def _get_install_source_url() -> str:
    """Returns the checkout, wheel or git URL that mreduce was installed from."""
    text = importlib.metadata.distribution(DISTRIBUTION).read_text("direct_url.json")
    source = json.loads(text) if text else {"url": "URL"}
    return f"git+{source['url']}" if "vcs_info" in source else str(source["url"])
