import pytest
from background.gate import compute_accuracy, train_batches
from sklearn.model_selection import TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline

from sail_strategies import SAILAutoPipeline
from sail_strategies.search import RandomWalkFeatureSelection


@pytest.mark.xdist_group("jobs")
@pytest.mark.parametrize(
    ("strategy", "background"), [("DetectAndRestart", False), ("DetectAndWarmStart", True)]
)
def test_strategy_selects_features_again_after_a_drift(strategy, background):
    select = RandomWalkFeatureSelection(GaussianNB(), TimeSeriesSplit(2), n_steps=20, temperature=0.01)
    pipeline = Pipeline([("select", select), ("model", GaussianNB())])
    model = SAILAutoPipeline(
        pipeline, {}, strategy, search_data_size=200, background=background, random_state=0
    )
    for column in (0, 3):
        for _ in range(12):
            train_batches(model, 1, column)
            model.finish_search()
        selected = model.best_pipeline["select"].get_support()
        assert selected[column]
        assert not selected[3 - column]
        assert compute_accuracy(model, column) > 0.9
