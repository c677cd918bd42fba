"""Wrappers that make a user's model behave like scikit-learn's own.

Saved pickles refer to these classes and their attributes, so neither they nor this module may be renamed.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if


class _Wrapper(BaseEstimator):
    """Forwards the attributes and tags of `estimator`, which is fitted in place like a pipeline's steps."""

    estimator: Any

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "estimator":
            raise AttributeError(name)
        return getattr(self.estimator, name)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.estimator)


class EncodedLabels(_Wrapper):
    """Encodes the labels for a classifier that accepts only 0, 1, 2 and so on, such as XGBoost's.

    Parameters
    ----------
    estimator
        The classifier. It sees each label as its position in `classes_`, which is sorted.
    """

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, **params: Any) -> Self:
        """Encode the labels `y`, and call the classifier's `fit` with `params`."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        self.estimator.fit(X, codes, **params)
        return self

    @available_if(lambda self: hasattr(self.estimator, "partial_fit"))
    def partial_fit(self, X: Any, y: Any, classes: Any = None, **params: Any) -> Self:
        """Encode `y` and `classes`, and call the classifier's `partial_fit` with `params`."""
        if classes is not None:
            self.classes_ = np.unique(classes)
            params["classes"] = np.arange(len(self.classes_))
        if not np.isin(y, self.classes_).all():
            raise ValueError(f"y holds a label that is not among the classes {self.classes_.tolist()}.")
        self.estimator.partial_fit(X, np.searchsorted(self.classes_, y), **params)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted label for each row of `X`."""
        codes = np.ravel(self.estimator.predict(X)).astype(int)
        if codes.max() >= len(self.classes_):
            codes = self.predict_proba(X).argmax(axis=1)
        return self.classes_[codes]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return one column for each of `classes_`. A network's outputs for unseen classes are dropped."""
        probabilities = self.estimator.predict_proba(X)[:, : len(self.classes_)].astype(float)
        probabilities += np.finfo(float).tiny
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on `X` and `y`."""
        return float(np.average(self.predict(X) == np.asarray(y), weights=sample_weight))


class TorchNetwork(_Wrapper):
    """Converts arrays to the dtype and shape that a skorch network takes, and seeds it.

    Parameters
    ----------
    estimator
        The skorch network.
    random_state
        The seed for the initial weights and all later randomness. PyTorch's global state is not changed.
    """

    def __init__(self, estimator: Any, random_state: int = 0) -> None:
        self.estimator = estimator
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Initialize the network, unless it has `warm_start`, and train it on `X` and `y`."""
        with self._use_seed():
            if not (self.estimator.warm_start and self.estimator.initialized_):
                self.estimator.initialize()
            X = self._convert_inputs(X)
            self.estimator.partial_fit(X, self._convert_targets(X, y))
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Train on all rows of `X`, which may be too few to hold out a validation set."""
        network = self.estimator
        train_split = network.train_split
        with self._use_seed():
            if not network.initialized_:
                network.initialize()
            X = self._convert_inputs(X)
            network.train_split = train_split and (lambda rows, y=None: (rows, rows))
            try:
                network.partial_fit(X, self._convert_targets(X, y))
            finally:
                network.train_split = train_split
        del network.history[: -network.max_epochs]  # It would grow with the stream.
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the network's predictions for `X`."""
        with self._use_seed(is_fit=False):
            return self.estimator.predict(self._convert_inputs(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the network's class probabilities for `X`."""
        with self._use_seed(is_fit=False):
            return self.estimator.predict_proba(self._convert_inputs(X))

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self.estimator.initialized_)

    @contextmanager
    def _use_seed(self, is_fit: bool = True) -> Iterator[None]:
        """Seed PyTorch inside the block. Each fit gets another seed, and a prediction the last fit's."""
        torch = sys.modules["torch"]
        if is_fit:
            self.fits_: int = getattr(self, "fits_", 0) + 1
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.random_state + getattr(self, "fits_", 0))
            yield

    def _get_float_dtype(self) -> str:
        return str(next(self.estimator.module_.parameters()).dtype).removeprefix("torch.")

    def _convert_inputs(self, X: Any) -> Any:
        if isinstance(X, dict):  # The module's named arguments.
            return X
        array = X.toarray() if sparse.issparse(X) else np.asarray(X)
        first_layer = next(self.estimator.module_.children(), None)
        takes_indices = isinstance(first_layer, sys.modules["torch"].nn.Embedding) and (array % 1 == 0).all()
        return array.astype(np.int64 if takes_indices else self._get_float_dtype())

    def _convert_targets(self, X: Any, y: Any) -> np.ndarray:
        if isinstance(self.estimator, sys.modules["skorch"].NeuralNetClassifier):
            return np.asarray(y, np.int64)
        if is_classifier(self.estimator):
            return np.asarray(y, self._get_float_dtype())
        first_row = {name: values[:1] for name, values in X.items()} if isinstance(X, dict) else X[:1]
        output_shape = self.estimator.predict(first_row).shape[1:]
        return np.asarray(y, self._get_float_dtype()).reshape(-1, *output_shape)


def wrap_network(network: Any, seed: int) -> Any:
    """Return a skorch `network` in the wrappers that it needs."""
    wrapped_network = TorchNetwork(network, seed)
    return EncodedLabels(wrapped_network) if is_classifier(network) else wrapped_network


def is_network(model: Any) -> bool:
    """Return whether `model` is a skorch network, without importing PyTorch."""
    return "skorch" in sys.modules and isinstance(model, sys.modules["skorch"].NeuralNet)
