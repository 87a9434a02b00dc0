"""Brings memory, skills, chats and MCP servers from other agents."""
