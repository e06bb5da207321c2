"""The kinds of study, each of which gives cells, analyses and report sections."""
