"""Commands that set Raven up, and what other commands share: editing and masking settings."""

from raven_config.changing import set_value, unset_value
from raven_config.editing import SettingsFile, editing, settings_path
from raven_config.keys import VARIABLE, Key, dotted, find, walk
from raven_config.known import Known
from raven_config.masking import MASK, SECRET_NAME, behind_masks, masked
from raven_config.showing import InForce

__all__ = [
    "MASK",
    "SECRET_NAME",
    "VARIABLE",
    "InForce",
    "Key",
    "Known",
    "SettingsFile",
    "behind_masks",
    "dotted",
    "editing",
    "find",
    "masked",
    "set_value",
    "settings_path",
    "unset_value",
    "walk",
]
