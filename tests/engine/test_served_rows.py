"""`metrics` is the score of what `predict` served, whenever `train` brings the labels."""

import numpy as np
import pytest
from sklearn.metrics import log_loss
from streams import BUILT_IN, make_linear_stream, make_small_model

from sail_strategies import SAILAutoPipeline

X, Y = make_linear_stream(700, flips=[350])


def serve_then_train(model, X, y, delay, size=10, serve=None, first=100):
    """Returns what was served for the rows from `first` on."""
    model.train(X[:first], y[:first])
    served = []
    for start in range(first, len(y) + delay, size):
        if start < len(y):
            served += list((serve or SAILAutoPipeline.predict)(model, X[start : start + size]))
        label_start = start - delay
        if label_start >= first:
            model.train(X[label_start : label_start + size], y[label_start : label_start + size])
    return np.array(served)


@pytest.mark.parametrize("strategy", BUILT_IN)
def test_every_strategy_scores_what_it_served(strategy):
    model = make_small_model(strategy)
    served = serve_then_train(model, X, Y, delay=150)
    assert model.progressive_score == pytest.approx((served == Y[100:]).mean())
    assert model.progressive_score < 0.8


def test_the_default_scores_what_it_served():
    y, model = np.cumsum(np.random.default_rng(0).normal(size=300)), SAILAutoPipeline(random_state=0)
    served = serve_then_train(model, X[:300], y, delay=50)
    assert model.metrics["MAE"] == pytest.approx(np.abs(served - y[100:]).mean())


def test_the_default_learns_a_row_with_the_features_it_was_served_with():
    def get_learned_features(later_rows, served):
        model = SAILAutoPipeline(random_state=0).train(X[:20], Y[:20])
        if served:
            model.predict(X[20:21])
        model.train(X[30 : 30 + later_rows], Y[30 : 30 + later_rows])
        return model.train(X[20:21], Y[20:21]).strategy.window.last(1).features

    assert np.array_equal(get_learned_features(20, True), get_learned_features(0, False), equal_nan=True)
    assert not np.array_equal(get_learned_features(20, True), get_learned_features(20, False), equal_nan=True)


def test_a_block_that_was_predicted_ahead_is_scored_row_by_row():
    X, y = make_linear_stream(292, flips=[150], task="regression")
    model, errors = make_small_model("PrequentialTraining", "regression").train(X[:100], y[:100]), []
    for start in range(100, 292, 48):
        errors += list(model.predict(X[start : start + 48]) - y[start : start + 48])
        for row in range(start, start + 48):
            model.train(X[[row]], y[[row]])
    assert model.metrics["MAE"] == pytest.approx(np.abs(errors).mean())


def predict_twice(model, rows):
    model.predict(rows)
    return model.predict(rows)


def predict_from_probabilities(model, rows):
    return model.predict_proba(rows).argmax(axis=1)


def predict_values_and_probabilities(model, rows):
    predicted = model.predict(rows)
    model.predict_proba(rows)
    return predicted


def predict_with_unrelated_rows(model, rows):
    model.predict(rows + 100)
    return model.predict(np.vstack([rows, rows - 100]))[: len(rows)]


def predict_row_by_row(model, rows):
    return [model.predict(row[None])[0] for row in rows]


@pytest.mark.parametrize("identical", [False, True], ids=["distinct", "identical"])
@pytest.mark.parametrize("delay", [0, 100])
@pytest.mark.parametrize(
    "serve",
    [
        predict_twice,
        predict_from_probabilities,
        predict_values_and_probabilities,
        predict_with_unrelated_rows,
        predict_row_by_row,
    ],
)
def test_score_equals_that_of_the_served_predictions_for_any_call_pattern(serve, delay, identical):
    rows = np.sign(X) if identical else X
    model = make_small_model("PrequentialTraining")
    served = serve_then_train(model, rows, Y, delay, serve=serve)
    assert model.progressive_score == pytest.approx((served == Y[100:]).mean())


def test_probabilities_are_scored_as_they_were_served():
    model = make_small_model("PrequentialTraining", scoring="LogLoss")
    served = serve_then_train(model, X, Y, delay=100, serve=SAILAutoPipeline.predict_proba)
    assert model.progressive_score == pytest.approx(log_loss(Y[100:], served))


def test_a_row_that_is_forecast_again_counts_by_its_latest_forecast():
    model, correct_count = make_small_model("PrequentialTraining").train(X[:300], Y[:300]), []
    for row in range(300, 450):
        correct_count.append(model.predict(X[row : row + 20])[0] == Y[row])
        model.train(X[[row]], Y[[row]])
    assert model.progressive_score == pytest.approx(np.mean(correct_count))


def test_a_batch_may_mix_served_rows_new_ones_and_missing_labels():
    model = make_small_model("PrequentialTraining").train(X[:300], Y[:300])
    served = model.predict(X[600:650])
    model.train(X[350:600], Y[350:600])
    correct_count = model.progressive_score * 250 + (served[1:] == Y[601:650]).sum()
    correct_count += model.score(X[650:], Y[650:]) * 50
    order = np.random.default_rng(0).permutation(np.arange(600, 700))
    model.train(X[order], np.where(order == 600, np.nan, Y[order]))
    assert model.progressive_score == pytest.approx(correct_count / 349)


@pytest.mark.parametrize("settings", [{}, {"pipeline": None}], ids=["own", "built-in"])
def test_rows_that_are_never_trained_on_change_nothing(settings):
    reference, probed = (make_small_model("DetectAndBlend", **settings) for _ in range(2))

    def predict_with_unrelated_rows_first(model, rows):
        model.predict(rows + 100)
        return model.predict(rows)

    expected = serve_then_train(reference, X, Y, 0, size=50)
    assert (
        serve_then_train(probed, X, Y, 0, size=50, serve=predict_with_unrelated_rows_first).tolist()
        == expected.tolist()
    )
    assert probed.events == reference.events


def test_the_record_is_bounded(tmp_path):
    model, sizes = make_small_model(max_pending=300).train(X[:100], Y[:100]), []
    for shift in range(40):
        model.predict(X[:100] + shift)
        if shift in (9, 39):
            model.save_model(tmp_path / "model.sail")
            sizes.append((tmp_path / "model.sail").stat().st_size)
    assert sizes[1] < 1.05 * sizes[0]


def test_max_pending_also_decides_how_many_wide_rows_are_kept():
    wide = np.random.default_rng(0).normal(size=(2200, 200))
    y = (wide[:, 0] > 0).astype(int)
    model = make_small_model("PrequentialTraining", max_pending=4000).train(wide[:200], y[:200])
    served = model.predict(wide[200:])
    model.train(wide[200:1200], y[200:1200]).train(wide[1200:], y[1200:])
    assert model.metrics["Accuracy"] == (served == y[200:]).mean()


def test_the_record_is_saved(tmp_path):
    model = make_small_model("PrequentialTraining").train(X[:300], Y[:300])
    served = np.concatenate([model.predict(X[300:500]), model.predict(X[500:])])
    for start in range(300, 700, 100):
        model.save_model(tmp_path / "model.sail")
        model = SAILAutoPipeline.load_model(tmp_path / "model.sail")
        model.train(X[start : start + 100], Y[start : start + 100])
    assert model.progressive_score == pytest.approx((served == Y[300:]).mean())
