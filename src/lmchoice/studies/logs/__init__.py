"""Replies that people have already logged."""
