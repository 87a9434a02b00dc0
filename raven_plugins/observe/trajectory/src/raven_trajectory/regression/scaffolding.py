"""Starts a case. Of its source it takes the recording alone: never a plugin or a setting."""

import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from raven_kernel import ConfigError, RavenError, installed, name_of, tr
from raven_trajectory.bundle import Bundle
from raven_trajectory.regression.cassette import minimize
from raven_trajectory.regression.validating import not_installed, oversized, unreviewed

NAME = re.compile(r"\w[\w-]{0,99}")
EXPECT = """\
# As it stands, the replay must do just what was recorded.
mode: strict
plugins: {plugins}

# For a bug, say where mended code first parts from the recording, and what it does there.
# `raven trajectory replay` on the cassette shows the place.
# divergence: {{kind: llm, index: 1, field: "messages[2]"}}
# checks:
#   - {{call: llm, index: 1, message: -1, op: contains, value: "the right text"}}
"""
CASE = """\
issue: ""      # where the bug is described
owner: ""      # who answers for this case
why: ""        # the behaviour that it guards
re_record: ""  # when the cassette may be recorded again
created_from: {source}
"""


def start_case(source: Bundle, above: Path, name: str, plugins: Sequence[str]) -> list[str]:
    """Returns what a person should know before committing it."""
    folder = above / name
    if not NAME.fullmatch(name):
        raise ConfigError(tr("A case's name is up to 100 letters, digits, _ and -."))
    if os.path.lexists(folder):
        raise ConfigError(tr("{folder} is there already. Choose another name.", folder=folder))
    named = [_from_case(each, folder) for each in plugins]
    cassette = minimize(source)
    texts = {
        "expect.yaml": EXPECT.format(plugins=json.dumps(named, ensure_ascii=False)),
        "case.yaml": CASE.format(source=json.dumps(cassette.manifest.attempt_id[:200])),
    }
    cassette.write(folder / "cassette")
    try:
        for file, text in texts.items():
            (folder / file).write_text(text, "utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        text = tr("{file}: cannot write it: {why}.", file=folder, why=error.strerror)
        raise RavenError(text) from None
    notes = [*oversized(folder), *unreviewed(cassette, set())]
    recorded = {e for t in cassette.traces for e in t.payloads.setup(t.turn.setup).plugins}
    on = {*installed().select(group="raven.plugins").names, *map(name_of, plugins)}
    if absent := sorted(recorded - on):
        text = tr(
            "The case will run without these plugins of the recording: {names}. "
            "Add any that matter to plugins in expect.yaml.",
            names=", ".join(absent),
        )
        notes.append(text)
    return notes


def _from_case(plugin: str, folder: Path) -> str:
    """A file is named, not copied, so that the case sees it mended."""
    if not plugin.endswith(".py"):
        if problem := not_installed(plugin):
            raise ConfigError(problem)
        return plugin
    if not (file := Path(os.path.expanduser(plugin))).is_file():
        raise ConfigError(tr("There is no plugin file {file}.", file=file))
    return Path(os.path.relpath(file.resolve(), folder.resolve())).as_posix()
