"""How a distribution is told, in a terminal, a notebook or a report."""
