import numpy as np
import pandas as pd
import pytest

from sail_strategies.data.scenarios import Concept, Scenario, drifting_stream


def follows_first_rule(scenario):
    X, y = scenario.frame()
    return y == (X.x0 < np.sin(X.x1))


def build_reversing_scenario(transition=0, **options):
    return Scenario(
        [Concept("Sine", 500), Concept("Sine", 1500, {"classification_function": 1}, transition)], **options
    )


def test_the_rule_changes_exactly_at_the_change_point():
    assert build_reversing_scenario().change_points == [500]
    assert follows_first_rule(build_reversing_scenario()).tolist() == [True] * 500 + [False] * 1500


def test_a_transition_is_gradual():
    old_rule_mask = follows_first_rule(build_reversing_scenario(transition=1000))
    assert old_rule_mask[:500].all() and not old_rule_mask[1500:].any()
    assert old_rule_mask[500:1000].mean() == pytest.approx(0.75, abs=0.06)
    assert old_rule_mask[1000:1500].mean() == pytest.approx(0.25, abs=0.06)


def test_noise_replaces_a_share_of_the_labels():
    assert follows_first_rule(build_reversing_scenario(noise=0.4))[:500].mean() == pytest.approx(
        0.8, abs=0.06
    )


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_the_seed_fixes_the_rows_and_the_batch_size_does_not(task):
    stream = drifting_stream(300, task=task, batch_size=7)
    assert (stream.task, stream.change_points) == (task, [100, 200])
    pd.testing.assert_frame_equal(pd.concat(X for X, _ in stream), stream.frame()[0])
    assert not stream.frame()[0].equals(drifting_stream(300, task=task, seed=1).frame()[0])


def test_concepts_must_have_the_same_columns_and_valid_parameters():
    with pytest.raises(ValueError, match="same columns"):
        Scenario([Concept("Sine", 10), Concept("SEA", 10)])
    with pytest.raises(ValueError, match="Did you mean 'variant'"):
        Concept("SEA", 10, {"varient": 1})
