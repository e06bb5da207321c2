"""The one runner: it reads a study file, and computes the cells that a run folder lacks."""
