"""The run folder: keyed records, written atomically, that let any work resume."""
