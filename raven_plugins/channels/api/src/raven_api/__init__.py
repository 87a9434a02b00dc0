"""The gateway's OpenAI-compatible endpoint."""
