"""Every action, hook and tool works with a single pipeline and with an ensemble, and users add members."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from river import linear_model, tree
from sklearn.ensemble import BaggingRegressor
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR
from streams import get_events, make_linear_stream, make_small_model, run_stream

from sail_strategies import SAILAutoPipeline
from sail_strategies.models.single import SinglePipeline
from sail_strategies.strategies import (
    DetectAndBlend,
    DetectAndRetrain,
    Learner,
    PipelineAction,
    PipelineActions,
    Prediction,
)
from sail_strategies.strategies import PipelineActionType as Do

X, Y = make_linear_stream(900, flips=[400])
MODELS = {
    "own pipeline": (DetectAndRetrain, {}),
    "built-in model": (DetectAndRetrain, {"pipeline": None}),
    "own ensemble": (DetectAndBlend, {}),
    "built-in ensemble": (DetectAndBlend, {"pipeline": None, "effort": 0.25}),
}
HOOKS = ("_cumulative_scoring", "_detect_drift", "_find_best_pipeline", "_fit_model")


def get_failures(model):
    return [event for event in model.events if event.kind.endswith("failed")]


def create_counting_strategy(base, calls, **attributes):
    def create_hook(name):
        def count_call(self, *arguments):
            calls[name] += 1
            return getattr(base, name)(self, *arguments)

        return count_call

    hooks = {name: create_hook(name) for name in (*HOOKS, "_partial_fit_model", "_partial_fit_pipeline")}
    return type("Counting", (base,), hooks | attributes)


@pytest.mark.parametrize("partial_fit", [Do.PARTIAL_FIT_MODEL, Do.PARTIAL_FIT_PIPELINE])
@pytest.mark.parametrize("model_type", MODELS)
def test_every_action_and_hook_runs(model_type, partial_fit):
    base, settings = MODELS[model_type]
    calls = Counter()
    actions = PipelineActions(
        *(
            Do.DATA_COLLECTION,
            Do.FIND_BEST_PIPELINE,
            Do.FIT_MODEL,
            Do.DETECT_DRIFT,
            partial_fit,
            Do.FIT_MODEL,
        ),
        *(Do.CUMULATIVE_SCORING, Do.DATA_COLLECTION),
        Do.WARM_START_FIND_BEST_PIPELINE,
        back_to=Do.DETECT_DRIFT,
    )
    each_batch = (*base.each_batch, Do.FOLLOW_UP if base is DetectAndBlend else Do.REWEIGHT)
    model = make_small_model(
        create_counting_strategy(base, calls, pipeline_actions=actions, each_batch=each_batch), **settings
    )
    assert (run_stream(model, X, Y, size=100)[-200:] == Y[-200:]).mean() > 0.8
    assert set(calls) >= {*HOOKS, f"_{partial_fit.name.lower()}"}
    assert model.event_counts["search"] == 2
    assert not get_failures(model)


def test_default_strategy_trains_through_hooks():
    calls = Counter()
    run_stream(
        make_small_model(create_counting_strategy(DetectAndBlend, calls), pipeline=None), X[:150], Y[:150]
    )
    assert calls["_partial_fit_model"] == 3
    assert calls["_fit_model"] >= 1


def test_overridden_hooks_control_training_of_default_strategy():
    class Frozen(DetectAndBlend):
        def _fit_model(self, rows):
            if self.rows_seen <= 200:
                super()._fit_model(rows)

        def _partial_fit_model(self, rows):
            pass

        def detect_drift(self):
            return False

    assert (run_stream(make_small_model(Frozen), X, Y, size=100)[-200:] == Y[-200:]).mean() < 0.2


@pytest.mark.parametrize("model_type", MODELS)
def test_tools_fit_score_promote_and_restore_models(model_type, tmp_path):
    base, settings = MODELS[model_type]

    class UsesTools(base):
        each_batch = (Do.REFIT_WHEN_DUE,)
        pipeline_actions = PipelineActions(PipelineAction("run_step", waits=True), back_to="run_step")

        def _detect_drift(self, rows, prediction):
            return False

        def run_step(self):
            if self.rows_seen == 400:
                self.kept = self.keep_model()
            elif self.rows_seen == 700:
                challenger = self.fit_challenger(self.window.last(200)[:150])
                latest = self.window.last(50)
                self.scores = [self.score_model(model, latest) for model in (challenger, self.kept)]
                self.promote(challenger)
            elif self.rows_seen == 900:
                self.go_back_to(self.kept)

    model = make_small_model(UsesTools, **settings)
    run_stream(model, X[:700], Y[:700], size=100)
    assert model.strategy.scores[0] > 0.75 > 0.25 > model.strategy.scores[1]
    assert model.score(X[700:], Y[700:]) > 0.75
    model.save_model(tmp_path / "model.sail")
    model = SAILAutoPipeline.load_model(tmp_path / "model.sail").train(X[700:], Y[700:])
    assert model.score(X[:400], Y[:400]) > 0.75
    assert [(event.row, event.kind) for event in model.events if event.kind != "refit"] == [
        (700, "promoted"),
        (900, "restored"),
    ]


def test_default_actions_run_with_model_that_is_not_an_ensemble():
    class ServesOnePipeline(DetectAndBlend):
        def create_model(self, params):
            return SinglePipeline(self.tuner.template, params, self.seed, self.search_data_size, False)

    model = make_small_model(ServesOnePipeline)
    assert (run_stream(model, X, Y, size=100)[-200:] == Y[-200:]).mean() > 0.85
    assert [event.details["change_row"] for event in get_events(model, "refresh")] == [
        pytest.approx(400, abs=20)
    ]
    assert model.event_counts["search"] == 2
    assert not get_failures(model)


def test_default_strategy_searches_user_grid_of_built_in_models():
    grid = {"model": ["linear"], "penalty": [0.5, 7.0]}
    model = SAILAutoPipeline(pipeline_params_grid=grid, search_data_size=200, effort=0.2, random_state=0)
    model.train(X[:200], Y[:200])
    assert {params["penalty"] for params in model.cv_results["params"]} == {0.5, 7.0}


class Parity(Learner):
    """Learns which class goes with an odd first column, which no built-in model can."""

    def fit(self, rows):
        self.counts = np.zeros((2, 2))
        self.partial_fit(rows, True)

    def partial_fit(self, rows, transformers):
        np.add.at(self.counts, (rows.numbers[:, 0].astype(int) % 2, rows.y), 1)

    def predict(self, rows, probabilities=False):
        return Prediction(self.counts.argmax(axis=1)[rows.numbers[:, 0].astype(int) % 2])


def test_custom_learner_gets_highest_weight_and_is_saved(tmp_path):
    numbers = np.random.default_rng(0).integers(10**6, size=(600, 1))
    y = numbers[:, 0] % 2
    model = SAILAutoPipeline(pipeline_strategy=DetectAndBlend(extra_members=[Parity]), random_state=0)
    run_stream(model, numbers[:400], y[:400], size=100)
    model.save_model(tmp_path / "model.sail")
    model = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    assert run_stream(model, numbers[400:], y[400:], size=100).tolist() == y[400:].tolist()
    assert max(model.members, key=lambda member: member["weight"])["name"] == "Parity"


def test_extra_members_of_both_libraries_join_user_pipeline():
    class WithExtraMembers(DetectAndBlend):
        extra_members = (
            make_pipeline(StandardScaler(), LogisticRegression()),
            tree.HoeffdingTreeClassifier(),
        )

    model = make_small_model(WithExtraMembers, pipeline=GaussianNB(priors=[0.999, 0.001]))
    assert (run_stream(model, X, Y, size=100)[-200:] == Y[-200:]).mean() > 0.85
    names = {member["name"] for member in model.members}
    assert names == {"GaussianNB", "StandardScaler | LogisticRegression", "HoeffdingTreeClassifier"}
    assert not get_failures(model)


@pytest.mark.parametrize("new_value", [1.5, "text"])
def test_extra_members_keep_their_initial_columns_when_a_column_is_added(new_value):
    frame = pd.DataFrame(X[:400], columns=list("abc"))
    members = [
        LogisticRegression(),
        GaussianNB().fit(frame[:100], Y[:100]),
        linear_model.LogisticRegression(),
    ]
    model = SAILAutoPipeline(
        pipeline_strategy=DetectAndBlend(extra_members=members), effort=0.2, random_state=0
    )
    run_stream(model, frame[:200], Y[:200], size=100)
    predictions = run_stream(model, frame[200:].assign(added=new_value), Y[200:400], size=100)
    assert (predictions == Y[200:400]).mean() > 0.85
    assert model.event_counts["column"] == 1
    assert not get_failures(model)


def test_pretrained_extra_member_serves_from_first_batch():
    strategy = DetectAndBlend(extra_members=[LogisticRegression().fit(X[:400], Y[:400])])
    model = SAILAutoPipeline(pipeline_strategy=strategy, random_state=0).train(X[:1], Y[:1])
    assert (run_stream(model, X[1:100], Y[1:100], size=33) == Y[1:100]).mean() > 0.88


@pytest.mark.parametrize(("member", "message"), [(Ridge(), "is for regression"), (GaussianNB(), "'shop'")])
def test_incompatible_extra_member_raises_at_first_batch(member, message):
    model = SAILAutoPipeline(pipeline_strategy=DetectAndBlend(extra_members=[member]))
    with pytest.raises(ValueError, match=message):
        model.train(pd.DataFrame({"shop": ["north", "south"]}), ["no", "yes"])


@pytest.mark.parametrize(
    ("base", "wrap", "limit"),
    [
        (SVR, lambda model: make_pipeline(StandardScaler(), model), 4000),
        (SVR, lambda model: BaggingRegressor(model, 1), 4000),
        (KernelRidge, None, 4000),
        (GaussianProcessRegressor, None, 1500),
        (KNeighborsRegressor, None, 8000),
        (Ridge, None, 20_000),
    ],
)
def test_fit_size_is_limited_by_estimator_complexity(base, wrap, limit, monkeypatch):
    sizes = []

    def fit(self, X, y, sample_weight=None):
        sizes.append(len(y))
        return self

    monkeypatch.setattr(base, "fit", fit)
    monkeypatch.setattr(base, "predict", lambda self, X: np.zeros(len(X)))
    model = SAILAutoPipeline(wrap(base()) if wrap else base(), random_state=0)
    model.train(*make_linear_stream(20_000, task="regression"))
    assert max(sizes) == limit


def test_user_pipeline_forgets_long_history_after_drift():
    X, y = make_linear_stream(12_000, flips=[9000], task="regression")
    model = SAILAutoPipeline(Ridge(), random_state=0).train(X[:8000], y[:8000])
    run_stream(model, X[8000:], y[8000:], size=100)
    assert len(get_events(model, "refresh")) == 2
    assert all((member.learner.export(None).coef_ < -0.9).all() for member in model.strategy.learner.pool[:2])


@pytest.mark.parametrize("names", [["boostr"], ["boostr", "forest", "linear"]])
def test_unknown_built_in_model_suggests_closest_match(names):
    with pytest.raises(ValueError, match=r"Unknown model 'boostr'\. Did you mean 'booster'"):
        SAILAutoPipeline(pipeline_params_grid={"model": names}).train(X[:5], Y[:5])
