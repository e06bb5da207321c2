"""Embeddings of assessments, as features."""

import numpy as np

from lmchoice.decisions.data import Floats


def principal_components(embeddings: Floats, most: int) -> tuple[Floats, float]:
    """Scores on at most `most` components, centred and not whitened; and their share of variance.

    One PCA serves all conditions, because α depends on the features' scale.
    """
    centred = embeddings - embeddings.mean(axis=0)
    left, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    count = min(most, int((lengths > 1e-5 * np.linalg.norm(embeddings)).sum()))
    scores = left[:, :count] * lengths[:count]
    signs = np.sign(scores[np.abs(scores).argmax(axis=0), np.arange(count)])
    # Rounded, so that another linear-algebra library does not make a stored fit look out of date.
    return (scores * signs).round(6) + 0.0, float(
        (lengths[:count] ** 2).sum() / ((lengths**2).sum() or 1)
    )
