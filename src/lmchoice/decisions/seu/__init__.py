"""The subjective expected utility models, and the analyses that only they have."""
