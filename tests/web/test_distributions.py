import numpy as np

from streamdiv.web.distributions import MAX_GROUPS, build_distribution_view


def make_windows(group_count, outliers=(), size=60):
    rng = np.random.default_rng(0)
    return {f"g{n}": rng.normal(6.0 * (n in outliers), 1, size) for n in range(group_count)}


def test_outlier_group_is_labeled_and_its_feature_is_first():
    outliers, uniform = build_distribution_view(
        {"uniform": make_windows(10), "outliers": make_windows(10, outliers=[4])}
    )
    assert [group["name"] for group in outliers["groups"] if group["cluster"] == -1] == ["g4"]
    assert max(outliers["groups"], key=lambda group: np.hypot(group["x"], group["y"]))["name"] == "g4"
    assert {group["cluster"] for group in uniform["groups"]} == {0}


def test_distant_group_is_the_only_outlier_among_slightly_different_groups():
    rng = np.random.default_rng(0)
    samples = {f"g{n}": rng.normal(mean, 1, 32) for n, mean in enumerate([-0.8, -0.4, 0, 0.4, 0.8, 8])}
    (view,) = build_distribution_view({"heat": samples})
    assert [group["name"] for group in view["groups"] if group["cluster"] == -1] == ["g5"]


def test_minor_cluster_is_labeled_as_outliers():
    (view,) = build_distribution_view({"heat": make_windows(12, outliers=[4, 5, 6])})
    assert [group["name"] for group in view["groups"] if group["cluster"] == -1] == ["g4", "g5", "g6"]


def test_outlier_group_survives_sampling_to_max_groups():
    (view,) = build_distribution_view({"heat": make_windows(1000, outliers=[777], size=20)})
    assert len(view["groups"]) == MAX_GROUPS
    assert "g777" in [group["name"] for group in view["groups"]]


def test_features_with_too_few_groups_or_readings_are_omitted():
    assert build_distribution_view({"pair": make_windows(2), "thin": make_windows(10, size=3), "none": {}}) == []


def test_constant_windows_have_finite_coordinates():
    (view,) = build_distribution_view({"heat": {name: np.zeros(20) for name in "abcd"}})
    assert np.isfinite([[group["x"], group["y"]] for group in view["groups"]]).all()
