"""The forecaster as a `Model`, which a strategy fits, tunes and restarts."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..data.batch import Batch, Prediction
from ..data.schema import Schema
from ..data.window import Window
from ..models.adaptation import AdaptationPolicy, MemberDescription
from ..models.fitted import FittedModel
from ..models.learner import Learner, Params
from ..models.model import Model
from ..storage.pickles import deep_copy
from .features import normalize
from .learner import PairLearner, build_pair_batch
from .members.regression import MIN_PAIR_COUNT
from .panel_forecaster import PanelForecaster
from .records import Forecast

SEARCH_PAIR_COUNT = 8000
"""Pairs on which a search compares parameters, at an effort of 1."""
SEARCH_EVALUATION_COUNT = 4
"""Candidates that a search evaluates at an effort of 1. The defaults are rarely far from the best."""
MIN_SEARCH_ROW_COUNT = 100
"""Rows from which the built-in boosters are tuned."""
RETUNING_GROWTH = 1.5
"""A drift leads to a search only if the rows have grown by this factor since the last one."""
MAX_MONITORED_ERROR = 10.0
"""Expected errors. The drift detector sees no larger error than this."""
NO_LEVELS = np.empty(0)


class ForecastModel(Model, tag="forecast_model"):
    """Serves a `PanelForecaster`.

    The engine passes every labelled row to `forecaster`, which keeps the history, the state of each series
    and the weights. The strategy decides when the members are fitted, tuned and restarted.

    Parameters
    ----------
    template : PairLearner
        The regressor and the settings.
    params : dict
        The regressor's parameters until the first search.
    loss : str or float
        As for `PanelForecaster`.
    seed : int
        The source of all randomness.
    """

    has_routine_refits = True
    keeps_own_history = True
    forecaster: PanelForecaster

    def __init__(self, template: PairLearner, params: Params, loss: str | float, seed: int) -> None:
        self.template = template
        self.params = params
        self.loss = loss
        self.seed = seed
        self.tuned_row_count = 0
        self._fitted_row_count = 0
        self._is_fit_requested = False

    @property
    def name(self) -> str:
        return f"Forecaster({self.template.name})" if self.template.is_custom else "Forecaster"

    @property
    def members(self) -> list[dict[str, Any]]:
        current = self.forecaster.current
        if current is None:
            return []
        members = [
            {"name": member.name, "weight": float(weight), "params": self.params if member.is_tuned else {}}
            for member, weight in zip(current.members, current.blender.mean_weights, strict=True)
        ]
        return sorted(members, key=lambda member: -member["weight"])

    def predict(self, rows: Batch, probabilities: bool = False) -> Prediction:
        """Forecast `rows` with the current forecaster, whichever covariates they give."""
        return build_prediction(*self.forecaster.predict(self.forecaster.read_request(rows), NO_LEVELS))

    def export(self, schema: Schema) -> Any:
        return FittedModel(self, schema)

    def standardize_errors(self, rows: Batch, prediction: Prediction) -> tuple[Batch, Prediction]:
        """Divide each error by its expected size, which depends on the series and grows with the step."""
        if prediction.member_outputs is None:
            return rows, prediction
        errors = normalize(rows.y - prediction.values, prediction.member_outputs[:, 0])
        errors = np.clip(errors, -MAX_MONITORED_ERROR, MAX_MONITORED_ERROR)
        return replace(rows, y=errors), replace(prediction, values=np.zeros(len(errors)))

    def partial_fit(self, rows: Batch, transformers: bool, window: Window) -> None:
        """Do nothing: `forecaster` has advanced its state when it recorded `rows`."""

    def fit_baseline(self, first: Batch) -> None:
        factory = self.template.build_member_factory(self.params or {}, self.seed)
        forecaster = PanelForecaster(first, self.template.settings, factory, self.loss)
        forecaster.panel.layout.check_regular_times(first)
        self.forecaster = forecaster

    def count_rows_to_refit(self, window: Window) -> int:
        current = self.forecaster.current
        is_due = self._is_fit_requested or current is None or current.is_fit_due
        return window.last_batch_size if is_due else 0

    def fit(self, rows: Batch, end: int) -> None:
        """Fit the members on the recorded history, which includes `rows`."""
        self.forecaster.refit()
        self._is_fit_requested = False
        self._fitted_row_count = end

    def forget_rows_before(self, first_row: int) -> None:
        """Weigh the members by their errors from now on, and refit them. The history keeps the seasons."""
        self.forecaster.forget_old_errors()
        self._is_fit_requested |= self._fitted_row_count < self.forecaster.recorded_row_count

    def discard_fits(self) -> None:
        self.forecaster.discard_fits()

    def fit_challenger(self, rows: Batch, params: Params | None, end: int) -> Model:
        challenger = deep_copy(self)
        challenger.set_params((self.params or {}) | (params or {}))
        challenger.fit(rows, end)
        return challenger

    def prepare_search_rows(self, rows: Batch) -> Batch:
        """Return a sample of the pairs in the recorded history, in time order, in place of `rows`."""
        forecaster = self.forecaster.build_forecaster()
        history = self.forecaster.panel.get_history()
        pair_count = int(SEARCH_PAIR_COUNT * self.template.settings.effort)
        table, targets = forecaster.sample_training_pairs(
            history, np.random.default_rng(self.seed), pair_count
        )
        member = self.forecaster.member_factory.build_tuned_member()
        training_set = member.build_training_set(table, targets)
        if len(training_set.y) < MIN_PAIR_COUNT:
            # Nothing can be learned yet, and the search keeps its first candidate.
            return build_pair_batch(np.zeros((MIN_PAIR_COUNT, 1)), np.zeros(MIN_PAIR_COUNT))
        return build_pair_batch(*training_set)

    def adopt_search_winner(self, winner: Learner, params: Params, end: int) -> Model:
        self.tuned_row_count = end
        if params != self.params:
            self.set_params(params)
            if self.forecaster.current:
                self.forecaster.refit()
        return self

    def set_params(self, params: Params) -> None:
        """Give `params` to the regressor, from the next fit on."""
        self.params = params
        self.forecaster.set_regressor(self.template.build_member_factory(params, self.seed).regressor)

    def adopt_pretrained(self, fitted: Learner) -> None:
        """Do nothing: a fit on other columns is of no use on the lag features."""

    def get_adaptation_policy(self) -> AdaptationPolicy:
        return ForecastPolicy(self)


class ForecastPolicy(AdaptationPolicy):
    """Tunes on the whole history, briefly, and before the first fit."""

    searches_history = True
    long_history_rows = 0
    model: ForecastModel

    def count_concept_rows(self, window: Window) -> int:
        return window.row_count

    def describe_members(self) -> list[MemberDescription]:
        return [{"name": self.model.name, "params": self.model.params}]

    def get_search_settings(self) -> Params:
        if self.model.template.is_custom:
            return {}
        evaluation_count = max(round(SEARCH_EVALUATION_COUNT * self.model.template.settings.effort), 2)
        return {"n_iter": evaluation_count, "cv": 1, "promote_k": 1, "data_zones": 1}

    def is_search_due(self) -> bool:
        """A search uses the whole history, so a drift need not wait for `search_data_size` new rows.

        Neither does the first search of the built-in members, without which no drift is responded to.
        """
        if self.model.template.is_custom:
            return self.model.tuned_row_count > 0
        return self.model.forecaster.recorded_row_count >= MIN_SEARCH_ROW_COUNT

    def is_worth_tuning(self, window: Window) -> bool:
        return window.row_count >= RETUNING_GROWTH * self.model.tuned_row_count


def build_prediction(points: np.ndarray, forecast: Forecast) -> Prediction:
    """Return `points` as a prediction that carries the expected size of each error."""
    return Prediction(points, member_outputs=forecast.spreads[:, None])
