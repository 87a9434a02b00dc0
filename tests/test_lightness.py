"""With every plugin installed, looking around loads none of their libraries."""

import re
from importlib.metadata import packages_distributions

import pytest

# The kernel's own, pydantic's, and those that importing them brings.
LIGHT = {
    *("annotated_types", "click", "importlib_metadata", "pluggy", "pydantic", "pydantic_core"),
    *("typing_extensions", "typing_inspection", "zipp"),
}


@pytest.mark.parametrize("arguments", [["--help"], ["plugins", "list"]], ids=" ".join)
def test_no_library_of_a_plugin_is_imported(cli, monkeypatch, arguments):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    done = cli(*arguments)
    assert done.returncode == 0 and "failed" not in done.stdout
    imported = set(re.findall(r"(?m)\| +([A-Za-z]\w*)", done.stderr.partition("| site\n")[2]))
    assert "pydantic" in imported
    libraries = imported & packages_distributions().keys()
    assert {name for name in libraries if not name.startswith("raven_")} <= LIGHT
