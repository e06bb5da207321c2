"""Sources of logits and replies. A backend holds no probability arithmetic."""
