import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import examples
from scipy.stats import binomtest
from sklearn import metrics

from morphtransformer.inference.metrics import score, verdict


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=50))
def test_scores_match_scikit_learn_and_scipy(pairs):
    labels, predicted = np.array(pairs).T
    found = score(examples(labels), predicted)
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    kappa = np.nan if found["kappa"] is None else found["kappa"]
    assert kappa == pytest.approx(metrics.cohen_kappa_score(labels, predicted), nan_ok=True)
    interval = binomtest(int((labels == predicted).sum()), len(labels)).proportion_ci(method="wilson")
    assert found["confidence_interval"] == pytest.approx(list(interval), abs=1e-6)


def test_the_interval_counts_groups():
    labels = np.arange(120) // 6 % 2
    found = score(examples(labels, groups=np.arange(120) // 6), np.where(np.arange(120) < 90, labels, 1 - labels))
    assert found["groups"] == 20
    assert found["confidence_interval"] == pytest.approx(list(binomtest(15, 20).proportion_ci(method="wilson")))


@pytest.mark.parametrize(
    ("found", "learnt", "expected"),
    [
        (0, 0.99, ["'a', would score 75.00%", "Never found: 'b'", "Untested.*'c', 'd', 'e'", "memorised: it gets 99%"]),
        (0, 0.76, ["would score", "Never found", "Untested", "^The model is not clearly better"]),
        (25, 0.99, ["would score", "Untested"]),
    ],
)
def test_the_verdict(found, learnt, expected):
    labels = np.repeat([0, 1], [75, 25])
    lines = verdict(score(examples(labels), labels * (np.arange(100) < 75 + found)) | {"train_accuracy": learnt})
    assert all(re.search(pattern, line) for pattern, line in zip(expected, lines, strict=True))
