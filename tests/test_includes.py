"""The C++ components stay independent. `lint-imports` checks the Python, by the layers in pyproject.toml."""

import re
from pathlib import Path

import pytest

SOURCES = Path(__file__).parent.parent / "src"


@pytest.mark.parametrize(
    ("component", "allowed"), [("ir", ""), ("search", "ir"), ("eval", "ir"), ("sim", "ir/python_error.h")]
)
def test_a_component_includes_only_what_it_may(component, allowed):
    files = [each for each in (SOURCES / component).rglob("*") if each.is_file()]
    included = {name for file in files for name in re.findall(r'#include "(.*?)"', file.read_text())}
    foreign = {name for name in included if not name.startswith((f"{component}/", allowed or component))}
    assert included and not foreign
