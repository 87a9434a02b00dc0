"""Drafts skills from finished work, and scores, revises and retires them."""
