"""Runs programs as hooks and gates, JSON in and JSON out."""
