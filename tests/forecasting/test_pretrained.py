"""Chronos-2 as a member. The model is tiny and untrained, so it must end up without weight."""

import sys

import numpy as np
import pandas as pd
import pytest

from sail_strategies import SAILAutoPipeline


@pytest.fixture
def model_directory(tmp_path):
    torch = pytest.importorskip("torch")
    chronos2 = pytest.importorskip("chronos.chronos2")
    torch.manual_seed(0)
    config = chronos2.Chronos2CoreConfig(d_model=16, d_kv=4, d_ff=16, num_layers=1, num_heads=2)
    config.chronos_config = {
        "context_length": 64,
        "input_patch_size": 8,
        "input_patch_stride": 8,
        "output_patch_size": 8,
        "max_output_patches": 4,
        "use_reg_token": True,
        "quantiles": [level / 10 for level in range(1, 10)],
    }
    config.chronos_pipeline_class = "Chronos2Pipeline"
    chronos2.Chronos2Model(config).save_pretrained(tmp_path / "chronos")
    return tmp_path / "chronos"


def build_sales():
    random = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=77)
    X = pd.MultiIndex.from_product([days, list("abcd")], names=["day", "shop"]).to_frame(index=False)
    X["promo"] = random.integers(0, 2, len(X))
    return X, random.normal(100 + 20 * X["day"].dt.day_of_week + 10 * X["promo"])


def test_a_poor_pretrained_member_gets_no_weight_and_is_saved_by_reference(model_directory, tmp_path):
    X, y = build_sales()
    model = SAILAutoPipeline(horizon=7, pretrained=model_directory, effort=0.05, random_state=0)
    forecast = model.train(X[:-28], y[:-28]).forecast(X=X[-28:])

    weights = {member["name"]: member["weight"] for member in model.members}
    assert weights["pretrained"] < 0.02
    assert "fit_failed" not in model.event_counts
    assert np.abs(X[-28:].merge(forecast)["prediction"] - y[-28:]).mean() < 4

    model.save_model(tmp_path / "model.sail")
    loaded = SAILAutoPipeline.load_model(tmp_path / "model.sail")
    pd.testing.assert_frame_equal(loaded.forecast(X=X[-28:]), forecast)


def test_a_missing_extra_is_reported_before_anything_is_learned(monkeypatch):
    monkeypatch.setitem(sys.modules, "chronos", None)
    model = SAILAutoPipeline(horizon=7, pretrained="no/such-model")
    with pytest.raises(ImportError, match="pip install torch chronos-forecasting"):
        model.train(*build_sales())
    assert model.rows_seen == 0
