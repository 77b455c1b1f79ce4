import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from river import anomaly, checks, datasets, preprocessing

from streamdiv import LocalRegionKDE


def generate_transactions(count):
    """Yield a substitute for River's CreditCard download: 30 features including a timestamp, with rare fraud."""
    rng = np.random.default_rng(0)
    for i in range(count):
        is_fraud = i % 97 == 96
        features = {f"V{j}": value for j, value in enumerate(rng.standard_t(5, 28) * (1 + 3 * is_fraud))}
        yield {"Time": float(i // 2), **features, "Amount": round(rng.lognormal(3), 2)}, is_fraud


@pytest.mark.parametrize("options", [{"cells": 256}, {"cells": 64, "window": 100}])
def test_river_estimator_checks_pass(options, monkeypatch):
    monkeypatch.setattr(
        datasets, "CreditCard", lambda: SimpleNamespace(take=lambda count: generate_transactions(count // 5))
    )
    checks.check_estimator(LocalRegionKDE(**options))


def test_pipeline_flags_an_anomaly_and_survives_pickling():
    model = preprocessing.StandardScaler() | anomaly.QuantileFilter(LocalRegionKDE(half_life=500), q=0.99)
    for a, noise in np.random.default_rng(0).normal(size=(1000, 2)):
        model.learn_one({"a": a, "b": 100 * a + 10 * noise})
    typical, anomalous, restored = {"a": 1.0, "b": 100.0}, {"a": 1.0, "b": -100.0}, pickle.loads(pickle.dumps(model))
    assert [model["QuantileFilter"].classify(model.score_one(x)) for x in (typical, anomalous)] == [False, True]
    for estimator in model, restored:
        estimator.learn_one(typical)
    assert restored.score_one(typical) == model.score_one(typical)
    assert model.clone().score_one(typical) == 0
