"""The number study: how far from uniform a model picks, before and after tuning."""
