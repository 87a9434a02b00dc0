"""Exports Raven's traces by OTLP."""
