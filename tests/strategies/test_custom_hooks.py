"""Common variations in users' subclasses."""

import numpy as np
import pytest
from river import drift
from streams import get_events, make_linear_stream, make_small_model, run_stream

from sail_strategies.strategies import DetectAndRestart, PipelineAction, PipelineActions, PipelineStrategy
from sail_strategies.strategies import PipelineActionType as Do


def test_actions_and_hooks_may_return_numpy_booleans():
    class ReturnsNumpyBooleans(PipelineStrategy):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.pipeline_actions = PipelineActions(
                PipelineAction(self.warm_up, waits=True), Do.DETECT_DRIFT, self.note, back_to=Do.DETECT_DRIFT
            )

        def warm_up(self):
            return np.int64(self.rows_seen) >= 200

        def note(self):
            self.emit("note")

        def _detect_drift(self, rows, prediction):
            return np.int64(self.rows_seen) == 100

    model = make_small_model(ReturnsNumpyBooleans)
    run_stream(model, *make_linear_stream(300))
    assert [(event.kind, event.row) for event in model.events] == [("drift", 100), ("note", 200)]


@pytest.mark.parametrize("detector", [None, "ADWIN", drift.ADWIN()])
def test_hook_can_update_its_copy_of_the_detector(detector):
    class UpdatesOwnDetector(DetectAndRestart):
        def _detect_drift(self, rows, prediction):
            self.drift_detector.update((rows.y != prediction.values).mean())
            return self.drift_detector.drift_detected

    model = make_small_model(UpdatesOwnDetector, drift_detector=detector)
    run_stream(model, *make_linear_stream(300))
    assert model.strategy.drift_detector.width == 5
    assert getattr(detector, "width", 0) == 0


def test_search_hook_returning_none_raises_type_error():
    class ReturnsNone(DetectAndRestart):
        def _find_best_pipeline(self, *args, **kwargs):
            super()._find_best_pipeline(*args, **kwargs)

    model = make_small_model(ReturnsNone)
    with pytest.raises(TypeError, match="must return what"):
        model.train(*make_linear_stream(200))
    assert not get_events(model, "search")


def test_reserved_attribute_name_in_subclass_raises():
    class SetsAttribute(DetectAndRestart):
        def __init__(self, attribute):
            super().__init__()
            setattr(self, attribute, ["mine"])

    assert make_small_model(SetsAttribute("log")).train(*make_linear_stream(5)).strategy.log == ["mine"]
    with pytest.raises(ValueError, match=r"sets `self\.window`"):
        make_small_model(SetsAttribute("window")).train(*make_linear_stream(5))
