"""Completion in the shells that not every machine has."""

import os
import shutil
import subprocess

import pytest

from support.shells import SHELL_CASES, completed


@pytest.fixture(scope="module", params=["zsh", "fish"])
def shell(request):
    name = request.param
    if not shutil.which(name) and os.getuid() == 0 and shutil.which("apt-get"):
        subprocess.run(f"apt-get update -q && apt-get install -qy {name}", shell=True)
    assert shutil.which(name), f"Install {name}."
    return name


@pytest.mark.parametrize(("typed", "whole"), SHELL_CASES)
def test_the_shell_completes(shell, tmp_path, typed, whole):
    assert completed(shell, typed, tmp_path) == whole
