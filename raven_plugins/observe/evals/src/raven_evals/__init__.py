"""Gates and judges turns, and runs suites of tasks."""
