"""The lines between the distributions."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
MEMBERS = [
    ROOT / "raven_kernel",
    *(p.parent for p in ROOT.glob("raven_plugins/*/*/pyproject.toml")),
]
DISTRIBUTIONS = packages_distributions()
# What comes with a declared dependency, and is part of its interface.
BROUGHT = {"raven-kernel": {"pydantic", "click"}, "pydantic": {"pydantic-core"}}


def project(folder):
    return tomllib.loads((folder / "pyproject.toml").read_text())["project"]


def normal(name):
    return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")


def imports(folder):
    for file in folder.glob("src/**/*.py"):
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                yield node.module, [each.name for each in node.names]
            elif isinstance(node, ast.Import):
                yield from ((each.name, []) for each in node.names)


@pytest.mark.parametrize("folder", sorted(MEMBERS), ids=lambda folder: folder.name)
def test_a_member_imports_only_public_names_of_what_it_declares(folder):
    (own,) = (path.parent.name for path in folder.glob("src/*/py.typed"))
    declared = set(map(normal, project(folder)["dependencies"]))
    for extra in project(folder).get("optional-dependencies", {}).values():
        declared |= set(map(normal, extra))
    for name, brought in BROUGHT.items():
        declared |= brought if name in declared else set()
    for module, names in imports(folder):
        top = module.partition(".")[0]
        if top == own or top in sys.stdlib_module_names:
            continue
        if top.startswith("raven_"):
            assert module == top
            assert normal(top.replace("_", "-plugin-", top != "raven_kernel")) in declared
            assert set(names) <= set(__import__(top).__all__)
        else:
            assert declared & set(map(normal, DISTRIBUTIONS[top])), module


def test_members_pin_each_other_to_a_version_that_no_index_can_serve():
    version = project(ROOT)["version"]
    assert "+" in version
    for member in map(project, MEMBERS):
        assert member["version"] == version
        ours = [each for each in member["dependencies"] if each.startswith("raven")]
        assert all(each.endswith(f"=={version}") for each in ours)
