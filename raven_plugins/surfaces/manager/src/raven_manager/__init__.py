"""The raven plugins command: find, install and write plugins."""
