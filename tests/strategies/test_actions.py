"""The action list, the hooks and `check_strategy`."""

import random

import pytest
from streams import (
    BUILT_IN,
    ActionLog,
    ScriptedDetector,
    ScriptedSearch,
    get_events,
    make_linear_stream,
    make_small_model,
    run_stream,
)

from sail_strategies import check_strategy
from sail_strategies.models.adapters.pipeline import PipelineLearner
from sail_strategies.strategies import (
    DetectAndRetrain,
    DetectAndWarmStart,
    PipelineAction,
    PipelineActions,
    PipelineStrategy,
)
from sail_strategies.strategies import PipelineActionType as Do

FIRST_SEARCH = [(200, "data_collection"), (200, "find_best_pipeline")]
SCORE = "cumulative_scoring"
COLLECT = "data_collection"
FIND = "find_best_pipeline"
EXPECTED_ACTIONS = {
    "DetectAndIncrement": [(400, "detect_drift"), (400, "partial_fit_model")],
    "DetectAndRetrain": [(400, "detect_drift"), (400, "fit_model")],
    "DetectAndWarmStart": [(400, "detect_drift"), (600, COLLECT), (600, "warm_start_find_best_pipeline")],
    "DetectAndRestart": [(400, "detect_drift"), (600, COLLECT), (600, FIND)],
    "PeriodicRestart": [(300, SCORE), (400, COLLECT), (400, FIND), (500, SCORE), (600, COLLECT), (600, FIND)],
    "PrequentialTraining": [
        (row, action) for row in (300, 400, 500, 600) for action in (SCORE, "partial_fit_pipeline")
    ],
}


def run_scripted_strategy(strategy, **settings):
    log = ActionLog()
    model = make_small_model(
        strategy,
        drift_detector=ScriptedDetector(290),
        search_method=ScriptedSearch,
        callbacks=[log],
        **settings,
    )
    run_stream(model, *make_linear_stream(600), size=100)
    each_batch = model.strategy.batch_actions
    return model, [(row, action) for row, action in log.actions if action not in each_batch]


@pytest.mark.parametrize("strategy", EXPECTED_ACTIONS)
def test_actions_run_in_expected_order(strategy):
    assert run_scripted_strategy(strategy)[1] == FIRST_SEARCH + EXPECTED_ACTIONS[strategy]


def test_only_warm_start_passes_best_params_as_start_point():
    assert run_scripted_strategy("DetectAndWarmStart")[0].cv_results["start_points"] == [{"model__l2": 0.0}]
    assert run_scripted_strategy("DetectAndRestart")[0].cv_results["start_points"] is None


def test_str_shows_action_cycle():
    assert str(DetectAndWarmStart()).splitlines() == [
        "DetectAndWarmStart",
        "    data_collection (waits)",
        "    find_best_pipeline",
        "┌─> detect_drift (waits)",
        "│   data_collection (waits)",
        "└── warm_start_find_best_pipeline",
        "each batch: restore_model, refit_when_due, follow_up",
    ]


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (PipelineActions(), "no actions"),
        (PipelineActions(Do.DATA_COLLECTION, Do.FIND_BEST_PIPELINE), "do not form a cycle"),
        (PipelineActions(Do.DATA_COLLECTION, Do.FIT_MODEL, back_to=Do.FIT_MODEL), "never waits"),
        (PipelineActions(Do.DETECT_DRIFT, "polish", back_to=Do.DETECT_DRIFT), "'polish'.* no method"),
    ],
)
def test_malformed_action_list_raises_before_training(actions, message):
    class Malformed(PipelineStrategy):
        pipeline_actions = actions

    model = make_small_model(Malformed)
    with pytest.raises(ValueError, match=message):
        model.train(*make_linear_stream(10))
    assert not model.is_fitted


def test_back_to_must_name_an_earlier_action():
    with pytest.raises(ValueError, match="not in the list"):
        PipelineActions(Do.DATA_COLLECTION, back_to=Do.DETECT_DRIFT)
    with pytest.raises(ValueError, match="can never run"):
        PipelineActions(Do.DETECT_DRIFT, back_to=Do.DETECT_DRIFT).add_action(Do.FIT_MODEL)


class CountsBatches(PipelineStrategy):
    def __init__(self, search_method, search_data_size, cumulative_scorer, drift_detector):
        super().__init__(search_method, search_data_size, cumulative_scorer, drift_detector)
        self.count = 0
        self.pipeline_actions = PipelineActions()
        self.pipeline_actions.add_action(Do.DATA_COLLECTION)
        self.pipeline_actions.add_action(Do.FIND_BEST_PIPELINE)
        self.pipeline_actions.add_action(PipelineAction("count_batch", waits=True), next="count_batch")

    def count_batch(self):
        self.count += 1


@pytest.mark.parametrize("strategy", ["counts-batches", CountsBatches, CountsBatches(None, None, None, None)])
def test_custom_strategy_is_accepted_by_name_class_or_instance(strategy):
    model = make_small_model(strategy)
    run_stream(model, *make_linear_stream(500), size=100)
    assert model.strategy.count == 4
    assert model.strategy is not strategy


def test_instance_settings_override_model_settings():
    model = make_small_model(DetectAndRetrain(search_data_size=100, cumulative_scorer="F1"))
    run_stream(model, *make_linear_stream(200))
    assert [event.row for event in get_events(model, "search")] == [100]
    assert list(model.metrics) == ["F1"]


def test_overridden_action_keeps_its_tags():
    class LogsDrifts(DetectAndRetrain):
        def detect_drift(self):
            has_drift = super().detect_drift()
            if has_drift:
                self.emit("handled")
            return has_drift

    model, actions = run_scripted_strategy(LogsDrifts)
    assert actions == FIRST_SEARCH + EXPECTED_ACTIONS["DetectAndRetrain"]
    assert [event.row for event in get_events(model, "handled")] == [400]


def test_every_hook_can_be_overridden():
    called_hooks = set()

    class Hooked(PipelineStrategy):
        pipeline_actions = PipelineActions(
            Do.DATA_COLLECTION,
            Do.FIND_BEST_PIPELINE,
            Do.DETECT_DRIFT,
            Do.PARTIAL_FIT_MODEL,
            Do.FIT_MODEL,
            back_to=Do.DETECT_DRIFT,
        )

        def _detect_drift(self, rows, prediction):
            return self.rows_seen == 300

    hooks = {"_find_best_pipeline", "_cumulative_scoring", "_partial_fit_model", "_fit_model"}
    for name in hooks:

        def hook(self, *args, name=name):
            called_hooks.add(name)
            return getattr(PipelineStrategy, name)(self, *args)

        setattr(Hooked, name, hook)
    model = make_small_model(Hooked)
    run_stream(model, *make_linear_stream(400))
    assert called_hooks == hooks
    assert [(event.row, event.details["change_row"]) for event in get_events(model, "drift")] == [(300, 250)]


def test_unknown_strategy_name_suggests_closest_match():
    with pytest.raises(ValueError, match="Did you mean 'DetectAndRetrain'"):
        make_small_model("DetectAndRetrian").train(*make_linear_stream(10))


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_built_in_strategies_conform(strategy):
    assert check_strategy(strategy) is None


class ScoresTwice(DetectAndRetrain):
    def _cumulative_scoring(self, rows, prediction):
        super()._cumulative_scoring(rows, prediction)
        super()._cumulative_scoring(rows, prediction)


class NeverRefits(DetectAndRetrain):
    def _fit_model(self, rows):
        pass


class DependsOnBatchSize(DetectAndRetrain):
    def _find_best_pipeline(self, rows, warm_start):
        outcome = super()._find_best_pipeline(rows, warm_start)
        outcome.learner.__class__ = BatchSizeDependentLearner
        return outcome


class BatchSizeDependentLearner(PipelineLearner):
    def predict(self, rows, probabilities=False):
        prediction = super().predict(rows, probabilities)
        prediction.values *= len(rows) > 1
        return prediction


class UsesGlobalRandomness(DetectAndRetrain):
    def _fit_model(self, rows):
        random.random()
        super()._fit_model(rows)


class LosesStateOnSave(DetectAndRetrain):
    unsaved = ("searched",)
    searched = False

    def _find_best_pipeline(self, rows, warm_start):
        self.searched = True
        return super()._find_best_pipeline(rows, warm_start)

    def _detect_drift(self, rows, prediction):
        return self.searched and super()._detect_drift(rows, prediction)


class KeepsAllRows(DetectAndRetrain):
    kept = ()

    def _cumulative_scoring(self, rows, prediction):
        self.kept += (rows,)
        super()._cumulative_scoring(rows, prediction)


@pytest.mark.parametrize(
    ("strategy", "check"),
    [
        (ScoresTwice, "test_then_train"),
        (NeverRefits, "recovery"),
        (DependsOnBatchSize, "predict_is_pure"),
        (UsesGlobalRandomness, "seed_fixes_everything"),
        (LosesStateOnSave, "resume"),
        (KeepsAllRows, "memory_is_bounded"),
    ],
)
def test_each_check_detects_its_violation(strategy, check):
    with pytest.raises(AssertionError, match=f"check_{check} failed"):
        check_strategy(strategy)


def test_tuple_of_actions_raises_type_error():
    class Listed(PipelineStrategy):
        pipeline_actions = (Do.DATA_COLLECTION, Do.FIND_BEST_PIPELINE)

    with pytest.raises(TypeError, match="Listed must be a PipelineActions; got tuple"):
        make_small_model(Listed).train([[0.0]], [1])
