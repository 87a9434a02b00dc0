"""The pytest plugin. Every pytest run loads it, so it imports the rest only to run a case."""

from collections.abc import Iterator
from pathlib import Path

import pytest


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name == "expect.yaml" and file_path.with_name("cassette").is_dir():
        return CaseFile.from_parent(parent, path=file_path)
    return None


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield Case.from_parent(self, name=self.path.parent.name)


class Case(pytest.Item):
    def runtest(self) -> None:
        from raven_trajectory.regression.running import failures_of

        if failures := failures_of(self.path.parent):
            pytest.fail("\n".join(failures), pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"regression case {self.name}"
