"""The commands and the code in the docs run as written."""

import importlib
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from reducer.cli.dispatch import SUBCOMMANDS

from support import CASES, INDEX, ROOT, UNIQUE, count_ops, run, run_mreduce

pytestmark = [pytest.mark.usefixtures("one_core"), pytest.mark.launchers]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def list_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def checkout(scratch):
    Path("cases").symlink_to(CASES)


def run_blocks(page):
    result = run("bash", "-ec", "\n".join(list_code_blocks(f"docs/{page}.md", "sh")))
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.slow
def test_numeric_guide_examples_run():
    result = run_blocks("numeric")
    assert "[FAILED]" in result.stdout and result.stdout.endswith("still wrong\n")
    assert count_ops("wrong.mlir") <= 5 and "math.powf" in Path("wrong.mlir").read_text()
    assert np.load("wrong.inputs/arg0.npy").min() < 0 and np.isfinite(np.load("wrong.expected/result0.npy")).all()
    assert "## Where it starts" in Path("report.md").read_text()


@pytest.mark.parametrize(
    ("page", "result", "ops"),
    [("reducing", "crash.reduced.mlir", 3), ("pipelines", "compile.reduced.mlir", 4), ("triage", "bugs/crash-*/reproducer.mlir", 3)],
)
@pytest.mark.slow
def test_guide_examples_run(page, result, ops):
    run_blocks(page)
    assert [count_ops(path) for path in Path().glob(result)] == [ops]


@pytest.mark.slow
def test_the_readme_reduces_a_case_and_ci_runs_its_test_command():
    reduce, test = list_code_blocks("README.md", "sh")
    run("bash", "-ec", reduce.rpartition("&&")[2].replace(".venv/bin/", ""), check=True)
    assert UNIQUE.is_failing_on("reduced.mlir")
    assert Path("reduced.mlir").read_text().split() == list_code_blocks("README.md", "mlir")[0].split()
    assert test.strip() in (ROOT / ".ci/run").read_text()


def test_api_example_runs():
    assert run(sys.executable, "-c", *list_code_blocks("docs/api.md", "python")).stdout == "verifier 120 4\n"
    assert INDEX.is_failing_on("reduced.mlir")


def install_example(page, module):
    """An environment with the page's example as a package."""
    Path(f"{module}.py").write_text(*list_code_blocks(f"docs/{page}.md", "python"))
    Path("example-1.dist-info").mkdir()
    Path("example-1.dist-info/METADATA").write_text("Name: example\nVersion: 1\n")
    entries = list_code_blocks(f"docs/{page}.md", "toml")[0].replace("project.entry-points.", "").replace('"', "")
    Path("example-1.dist-info/entry_points.txt").write_text(entries)
    return {**os.environ, "PYTHONPATH": os.getcwd()}


def test_the_example_pass_loads_through_its_entry_point():
    env = install_example("passes", "my_passes")
    assert "Drop the fast-math flags" in run_mreduce("passes", env=env).stdout
    text = "func.func @f(%x: f32) -> f32 {\n%0 = math.sin %x fastmath<nnan,ninf,reassoc> : f32\nreturn %0 : f32\n}"
    reduced = run_mreduce("-", "-o", "-", "--passes", "drop-fastmath", "--test", "grep -q math.sin $1", input=text, env=env).stdout
    assert "math.sin %arg0 : f32" in reduced


def test_every_flag_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    commands = [importlib.import_module(f"reducer.cli.{name}").command for name in ("reduce", *SUBCOMMANDS)]
    flags = {flag for command in commands for parameter in command.params for flag in parameter.opts if flag[0] == "-"}
    assert [flag for flag in flags if not re.search(rf"`{flag}[ `]", text)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!http)([^#)]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


def test_the_example_dialect_loads_through_its_entry_point():
    env = install_example("meaning", "my_dialects")
    text = 'func.func @f(%x: tensor<9x64xf32>) -> tensor<9x32xf32> {\n%0 = "npu.pair"(%x) : (tensor<9x64xf32>) -> tensor<9x32xf32>\nreturn %0 : tensor<9x32xf32>\n}'
    test = "grep -q npu.pair $1 && true --allow-unregistered-dialect"
    result = run_mreduce("-", "-o", "-", "--test", test, input=text, env=env)
    assert "(tensor<1x2xf32>) -> tensor<1x1xf32>" in result.stdout and "well formed according to the NPU manual" in result.stderr


def test_an_exception_in_a_dialect_means_unknown():
    env = install_example("meaning", "my_dialects")
    text = 'func.func @f(%x: tensor<64xf16>) -> tensor<32xf16> {\n%0 = "npu.pair"(%x) : (tensor<64xf16>) -> tensor<32xf16>\nreturn %0 : tensor<32xf16>\n}'
    result = run_mreduce("-", "-o", "-", "--test", "grep -q npu.pair $1 && true --allow-unregistered-dialect", input=text, env=env)
    assert "(tensor<64xf16>) -> tensor<32xf16>" in result.stdout and result.stderr.count("the dialect plug-in 'npu'") == 1


@pytest.mark.slow
def test_models_guide_examples_run():
    result = run_blocks("models")
    assert "/filter/GridSample_2" in result.stderr and "onnxruntime is nearer" in result.stderr
    assert result.stdout.endswith("still wrong\n") and "saved results" not in result.stdout
    assert count_ops("wrong.mlir") == 3 and Path("wrong.onnx").exists()
