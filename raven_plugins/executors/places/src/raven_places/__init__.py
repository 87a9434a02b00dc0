"""The `places` plugin: the one policy on where commands and file tools may read and write."""

from raven_places.policy import READ_ONLY, Places, Settings

__all__ = ["READ_ONLY", "Places", "Settings"]
