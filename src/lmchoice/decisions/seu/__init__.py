"""The subjective-expected-utility models: one definition, and all that is computed from it."""
