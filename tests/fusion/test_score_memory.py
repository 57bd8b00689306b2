"""A detector's `memory` is the weight of the earlier epochs in its scores."""

import numpy as np
import pytest

from crnsim.defences.steered import smooth_scores


def test_memory_weights_previous_score_and_its_complement_weights_new_score():
    scores = np.array([[1.0, 0.0], [0.0, np.nan], [0.0, 1.0]])
    smoothed = smooth_scores(scores, 0.9, np.full(2, np.nan))
    assert smoothed == pytest.approx(np.array([[1, 0], [0.9, 0], [0.81, 0.1]]))


def test_memory_carries_across_blocks():
    assert smooth_scores(np.array([[0.0]]), 0.75, np.array([4.0])).item() == 3
