"""Commands that set Raven up, and the one way in which any command edits the settings file."""

from raven_config.editing import SettingsFile, editing, settings_path

__all__ = ["SettingsFile", "editing", "settings_path"]
