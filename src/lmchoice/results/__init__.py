"""Labelled distributions as tables, whichever study or log gave them; and their comparison."""
