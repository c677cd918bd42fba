import pytest

from sail_strategies import SAILAutoPipeline


@pytest.mark.parametrize(("default_label", "message"), [("no", "letter case"), (False, "does not suit")])
def test_a_default_label_that_does_not_match_the_labels_is_refused(default_label, message):
    model = SAILAutoPipeline(label_window=10, default_label=default_label)
    with pytest.raises(ValueError, match=f"default_label={default_label!r} .*{message}"):
        model.train([[1.0], [2.0]], ["No", "Yes"])
    assert not model.is_fitted
