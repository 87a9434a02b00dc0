"""Turns an `Access` into mounts. The image stands in for the rest of this machine."""

import os
from pathlib import PurePath

from raven_kernel import Access, Level, ToolError

# Where the image has its own, which this machine's would break.
SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys", "/nix", "/snap"),
    *("/System", "/Library", "/Applications", "/private/etc", "/private/var/db"),
    "/private/var/select",
)


class Mounts:
    def __init__(self, access: Access) -> None:
        self._levels: dict[str, Level] = {}
        for path, level in sorted(access.places.items()):
            around = Access(self._levels).level(path)
            if path == "/" or level == around:
                continue
            if os.path.exists(path) and not os.path.islink(path):
                in_system = any(map(PurePath(path).is_relative_to, SYSTEM))
                if (level, around, in_system) != ("read", "none", True):
                    self._pin_parents(path)
                    self._levels[path] = level
            elif around == "write":
                self._pin_parents(path)

    def options(self) -> list[str]:
        mounts = [f"--mount={_csv(self._fields(path))}" for path in sorted(self._levels)]
        return mounts if "/tmp" in self._levels else ["--tmpfs=/tmp:exec,mode=1777", *mounts]

    def _pin_parents(self, path: str) -> None:
        """A mount cannot be renamed. Any other folder could be moved away with its guards."""
        for parent in map(str, PurePath(path).parents):
            if Access(self._levels).level(parent) != "write" or parent in self._levels:
                return
            if os.path.isdir(parent) and not os.path.islink(parent):
                self._levels[parent] = "write"

    def _fields(self, path: str) -> list[str]:
        if "\r" in path or path != path.strip():  # The client would change or refuse these.
            raise ToolError(f"A container cannot mount {path!r}. Give it a plainer name.")
        level, target = self._levels[path], f"target={path}"
        if level == "none" and os.path.isdir(path):
            # The engine must be able to make the mount points inside it.
            has_mounts = any(other.startswith(f"{path}/") for other in self._levels)
            return ["type=tmpfs", target, *([] if has_mounts else ["readonly"])]
        source = f"source={os.devnull if level == 'none' else path}"
        return ["type=bind", source, target, *([] if level == "write" else ["readonly"])]


def _csv(fields: list[str]) -> str:
    return ",".join('"' + field.replace('"', '""') + '"' for field in fields)
