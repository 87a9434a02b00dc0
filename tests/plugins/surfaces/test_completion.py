import pytest

from support.shells import SHELL_CASES, completed


@pytest.mark.parametrize(("typed", "whole"), SHELL_CASES)
def test_bash_completes(tmp_path, typed, whole):
    assert completed("bash", typed, tmp_path) == whole


def test_a_broken_file_prints_nothing_while_completing(cli, write, monkeypatch):
    write("config.toml", "mode = ")
    monkeypatch.setenv("_RAVEN_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", "raven config get mo")
    monkeypatch.setenv("COMP_CWORD", "3")
    result = cli()
    assert (result.returncode, result.stderr) == (0, "")
