"""The decision study: from prompts to choices, and from those to α, ω and κ."""
