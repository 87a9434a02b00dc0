"""Commands that show what Raven runs with: models, tools, prompt and logs."""
