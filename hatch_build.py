"""Gives the root distribution its dependencies: the workspace's members.

None of them is on an index, where strangers own similar names. So pip, building from source, gets
each by its path. Everything else gets an exact pin on a local version, which no index can serve.
"""

import os
import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface


class Members(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        root = Path(self.root)
        default, extras = [], {}
        for folder in [root / "raven_kernel", *sorted(root.glob("raven_plugins/*/*/"))]:
            if (file := folder / "pyproject.toml").exists():
                project = tomllib.loads(file.read_text("utf-8"))["project"]
                by_pip = "PIP_BUILD_TRACKER" in os.environ
                where = f" @ {folder.as_uri()}" if by_pip else f"=={project['version']}"
                if folder.name in self.config["extras"]:
                    extras[folder.name] = [project["name"] + where]
                else:
                    default.append(project["name"] + where)
        metadata["dependencies"] = default
        everything = [requirement for extra in extras.values() for requirement in extra]
        metadata["optional-dependencies"] = {**extras, "all": everything}
