"""A linear classifier on the words and the character n-grams of a text."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.svm import LinearSVC

MOST_CHARS = 4000
"""How much of a text the classifier reads."""
_SPELLED_CHARS, _MOST_FEATURES, _LOWEST = 300, 50_000, -9.0


class Features:
    """Turns texts into the rows of a sparse matrix. `known` is that of the texts that it was made from."""

    def __init__(self, texts: Sequence[str]) -> None:
        shared = {"sublinear_tf": True, "dtype": np.float32, "max_features": _MOST_FEATURES}
        self._parts = [
            TfidfVectorizer(preprocessor=_worded, token_pattern=r"\w+|[^\w\s]", ngram_range=(1, 2), **shared),
            TfidfVectorizer(preprocessor=_spelled, analyzer="char_wb", ngram_range=(2, 4), **shared),
        ]
        self.known = sparse.hstack([part.fit_transform(texts) for part in self._parts], "csr")

    def of(self, texts: Sequence[str]) -> Any:
        return sparse.hstack([part.transform(texts) for part in self._parts], "csr")


def _worded(text: str) -> str:
    return text[:MOST_CHARS].casefold()


def _spelled(text: str) -> str:
    return text[:_SPELLED_CHARS].casefold()


class Guesses(NamedTuple):
    """Each row's best label, by its index, and how far that leads the next."""

    labels: NDArray[np.intp]
    margins: NDArray[np.float64]

    @classmethod
    def of(cls, scores: NDArray[np.float64]) -> Guesses:
        second, first = np.partition(scores, -2, axis=1)[:, -2:].T
        return cls(scores.argmax(axis=1), first - second)


class Classifier:
    """Learns to choose among `count` labels, of which the training rows must have at least two."""

    def __init__(self, features: Any, labels: NDArray[np.intp], count: int) -> None:
        self._count = count
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            self._model = LinearSVC(C=0.5, tol=0.1, dual=True, max_iter=50, random_state=0).fit(features, labels)

    def scores(self, features: Any) -> NDArray[np.float64]:
        """Each row's score for each label."""
        found = self._model.decision_function(features)
        scores = np.full((features.shape[0], self._count), _LOWEST)
        scores[:, self._model.classes_] = np.c_[-found, found] if found.ndim == 1 else found
        return scores
