import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics

from morphtransformer.inference.metrics import score


@pytest.mark.filterwarnings("ignore")
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 4)), min_size=1, max_size=50))
def test_scores_match_scikit_learn_and_scipy(pairs):
    labels, predicted = np.array(pairs).T
    found = score(labels, predicted, "abcde")
    assert found["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    kappa = np.nan if found["kappa"] is None else found["kappa"]
    assert kappa == pytest.approx(metrics.cohen_kappa_score(labels, predicted), nan_ok=True)
    interval = binomtest(int((labels == predicted).sum()), len(labels)).proportion_ci(method="wilson")
    assert found["confidence_interval"] == pytest.approx(list(interval), abs=1e-6)
