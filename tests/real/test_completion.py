"""Completion in the shells that not every machine has."""

import pytest

from support import debian
from support.shells import SHELL_CASES, completed


@pytest.fixture(scope="module", params=["zsh", "fish"])
def shell(request):
    debian.program(request.param, recommended=True)
    return request.param


@pytest.mark.parametrize(("typed", "whole"), SHELL_CASES)
def test_the_shell_completes(shell, tmp_path, typed, whole):
    assert completed(shell, typed, tmp_path) == whole
