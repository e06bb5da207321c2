"""Sampling any choice model, and all that is computed from its posterior."""
