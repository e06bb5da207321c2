"""Answers against the truth, whether a survey or a log gave them."""
