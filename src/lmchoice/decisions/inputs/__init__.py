"""Choices from users' files: long tables, and the source study's Stan JSON."""
