"""pipx and `uv tool` rebuild an environment from their records, so a plugin must be in those."""

from collections.abc import Mapping, Sequence

from raven_kernel import tr
from raven_manager.installer import Installer
from raven_manager.pipx import PIPX_RECORD, Pipx
from raven_manager.talk import remark
from raven_manager.targets import Target
from raven_manager.uv_tool import UV_RECEIPT, UvTool


class Keeper:
    """A plain environment, of which nobody keeps a record."""

    def __init__(self, installer: Installer) -> None:
        self.installer = installer

    def record(self, targets: Mapping[str, Target]) -> None:
        """They are installed already, and each is under the name of its distribution."""

    def remove(self, names: Sequence[str]) -> None:
        self.installer.uninstall(names)


def keeper_of(installer: Installer) -> Keeper | Pipx | UvTool:
    if UV_RECEIPT.exists():
        return UvTool(installer)
    if installer.pipx:
        return Pipx(installer)
    if PIPX_RECORD.exists():
        remark(tr("pipx is not on the PATH, so `pipx reinstall` will undo this change."))
    return Keeper(installer)
