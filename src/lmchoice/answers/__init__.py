"""The distribution that a model puts on a set of answers. Nothing here knows a backend."""
