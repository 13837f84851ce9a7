"""A hyperspectral scene, over five seeds, with default settings, beside an SVM. The seconds are CPU seconds.

python benchmarks/scenes.py CUBE MAP [--split random]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from common import RESULTS, record
from scipy.ndimage import uniform_filter
from sklearn.metrics import accuracy_score, recall_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import morphtransformer as mt
from morphtransformer.run.folder import LABELS, TEST_MASK, TRAIN_MASK, Run
from morphtransformer.tasks.scenes.cubes import read_cube

FIGURES = ("count", "accuracy", "average_accuracy", "kappa", "overlap")
SEARCH = {"svc__C": [1, 10, 100, 1000], "svc__gamma": [3e-4, 1e-3, 3e-3, 1e-2]}
SIDES = (1, 5, 11)


def svm(cube: np.ndarray, run: Run, side: int) -> dict:
    """An RBF SVM on the mean spectrum of a square, cross-validated on the run's training pixels."""
    labels, train, test = map(run.array, (LABELS, TRAIN_MASK, TEST_MASK))
    spectra = uniform_filter(cube, (side, side, 1))
    search = GridSearchCV(make_pipeline(StandardScaler(), SVC()), SEARCH, cv=KFold(3, shuffle=True, random_state=0))
    predicted = search.fit(spectra[train], labels[train]).predict(spectra[test])
    average = recall_score(labels[test], predicted, labels=np.unique(labels[test]), average="macro")
    return {f"svm_{side}": accuracy_score(labels[test], predicted), f"svm_{side}_average": average}


def measure(cube: Path, labels: Path, split: str, seed: int) -> None:
    with tempfile.TemporaryDirectory() as run:
        start = time.process_time()
        classifier = mt.train(cube, run, labels=labels, split=split, seed=seed, device="cpu")
        row = {"data": cube.stem, "setting": split, "seed": seed, "seconds": time.process_time() - start}
        row |= {"train_count": classifier.config.split.train_count} | {key: classifier.metrics[key] for key in FIGURES}
        for side in SIDES:
            row |= svm(read_cube(cube)[:].astype(float), classifier.folder, side)
    record(RESULTS / "scenes.csv", row, ("data", "setting", "seed"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cube", type=Path)
    parser.add_argument("labels", type=Path)
    parser.add_argument("--split", default="disjoint")
    arguments = parser.parse_args()
    for seed in range(5):
        measure(arguments.cube, arguments.labels, arguments.split, seed)
