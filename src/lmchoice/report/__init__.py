"""The shell of every report: its parts, its look, and the files that it leaves."""
