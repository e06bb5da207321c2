"""A user's own questions: orders, targets and groups."""
