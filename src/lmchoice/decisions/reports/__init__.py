"""Findings, tables and figures from stored results. Nothing here loads the sampler."""
