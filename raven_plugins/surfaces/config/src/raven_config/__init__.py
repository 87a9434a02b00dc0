"""Commands that set Raven up, and the one way in which any command edits the settings file."""

from raven_config.editing import SettingsFile, editing, settings_path
from raven_kernel import Service

__all__ = ["CHECKUP", "SettingsFile", "editing", "settings_path"]

CHECKUP = Service[bool]("checkup")
"""Present while `raven doctor` runs, when a plugin's start should reach and launch nothing."""
