"""The example strategies do what they say. `tests/test_docs.py` runs them as programs."""

import runpy
from pathlib import Path

from streams import get_events, make_linear_stream, make_small_model, run_stream

from sail_strategies import check_strategy


def load_example(file, name):
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / file))[name]


def test_challenger_is_promoted_after_drift():
    strategy = load_example("champion_and_challenger.py", "ChampionAndChallenger")
    X, y = make_linear_stream(1000, [500])
    model = make_small_model(strategy)
    assert (run_stream(model, X, y)[-200:] == y[-200:]).mean() > 0.85
    assert any(event.row > 500 for event in get_events(model, "promoted"))
    check_strategy(strategy)


def test_stored_model_is_restored_for_recurring_concept():
    strategy = load_example("recurring_concepts.py", "ReuseStoredModels")
    X, y = make_linear_stream(2400, [600, 1200, 1800])
    model = make_small_model(strategy, pipeline=None)
    assert (run_stream(model, X, y)[-300:] == y[-300:]).mean() > 0.85
    assert [event.row // 600 for event in get_events(model, "restored")] == [2, 3]
    check_strategy(strategy)
