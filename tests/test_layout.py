"""Knowledge of one compiler or dialect stays in its own module."""

import re

import pytest

from support import ROOT


@pytest.mark.parametrize(
    ("pattern", "searched", "allowed"),
    [
        pytest.param(
            r"--iree-|--compile-(to|from|mode)|--(module|device|output_max)|dispatch-creation|executable-(sources|targets)|global-optimization",
            ("reducer", "interestingness"),
            ("drivers", "dialects"),
            id="IREE's flags and phases",
        ),
        pytest.param(
            r'"[^"\n]*(indexing_maps|iterator_types|initial_value|opset|llvm\.di_)',
            ("reducer/passes", "reducer/transforms", "reducer/edits"),
            (),
            id="attributes",
        ),
    ],
)
def test_tool_names_appear_only_in_their_own_module(pattern, searched, allowed):
    paths = [path for directory in searched for path in (ROOT / directory).rglob("*.py") if path.parent.name not in allowed]
    assert len(paths) > 20 and [path.name for path in paths if re.search(pattern, path.read_text())] == []
