"""The evidence for an incident, in the user's units."""

from typing import Any, NamedTuple

import numpy as np

from streamdiv.core.times import to_datetime
from streamdiv.density.arrays import KdeArrays, create_kde_from_values
from streamdiv.density.regions import refit_model
from streamdiv.density.scoring import compute_log_marginal
from streamdiv.detection.incidents.models import Finding, Incident
from streamdiv.detection.ingest.outputs import GROUP_CURSORS, SiteClock
from streamdiv.detection.prediction.outputs import BAND_SCALES, BASELINES
from streamdiv.detection.results import Densities, Evidence, Trace
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, compute_nan_mean, read_recent_slots
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, State, Table
from streamdiv.detection.state.topology import GROUP_FEATURES, SERIES
from streamdiv.detection.statistics.outputs import get_kde_models


class EvidenceParameters(NamedTuple):
    max_traces: int = 4
    """This and the next two bound the size of the evidence."""
    max_peers: int = 4
    max_attributions: int = 20
    curve_points: int = 80
    curve_half_width: float = 2.2
    """A density curve covers at least this range of normalized residuals, 4.5 deviations."""
    min_bandwidth: float = 0.15


PARAMETERS = EvidenceParameters()


def build_evidence(state: State, incident: Incident) -> Evidence:
    if not (findings := incident.findings):
        return Evidence()
    slot = int(state[GROUP_CURSORS]["closed_slot"][state[GROUP_FEATURES]["group"][findings[0].group_feature]])
    weights = {row: part * finding.weight for finding in findings for row, part in finding.attribution.items()}
    ranked = sorted(weights, key=lambda row: -weights[row])
    rows, baselines, clock = np.array(ranked[: PARAMETERS.max_traces]), state[BASELINES], SiteClock(state)
    peers = baselines["predictors"][ranked[0], 1:]
    peers = peers[peers != NO_ROW][: PARAMETERS.max_peers].astype(np.intp)
    recent = read_recent_slots(state, np.concatenate([rows, peers]), slot)
    columns = np.flatnonzero(~np.isnan(recent.value[: len(rows)]).all(axis=0))
    center, half_width = (
        recent.expected[: len(rows), columns],
        BAND_SCALES * recent.scale[: len(rows), columns],
    )
    observed, expected = _round_rows(recent.value[:, columns]), _round_rows(center)
    low = _round_rows(np.maximum(center - half_width, baselines["floor"][rows, None]))
    high = _round_rows(np.minimum(center + half_width, baselines["ceiling"][rows, None]))
    return Evidence.model_construct(
        times=list(map(to_datetime, clock.to_times((slot - RING_BUFFER_SLOTS + 1 + columns).tolist()))),
        traces=[
            _build_trace(state, row, observed=observed[i], expected=expected[i], low=low[i], high=high[i])
            for i, row in enumerate(rows)
        ],
        peers=[_build_trace(state, row, observed=observed[len(rows) + i]) for i, row in enumerate(peers)],
        densities=_build_densities(state, findings[0], slot),
        sensor_blame=_normalize_weights([(_get_sensor_name(state, row), weights[row]) for row in ranked]),
        feature_blame=_normalize_weights([(finding.feature, finding.weight) for finding in findings]),
    )


def fit_density(residuals: Table) -> KdeArrays:
    model = create_kde_from_values(residuals)
    refit_model(model, 0, PARAMETERS.min_bandwidth)
    return model


def evaluate_marginal(models: KdeArrays, model: int, axis: int, points: Table) -> Table:
    log_densities = np.empty(len(points))
    compute_log_marginal(models, model, axis, points.astype(np.float32), log_densities)  # the compiled signature
    return np.exp(log_densities)


def _get_sensor_name(state: State, row: int) -> str:
    sensor = int(state[SERIES]["sensor"][row])
    return "site median" if sensor == NO_ROW else state.sensor_by_row[sensor].name


def _build_trace(state: State, row: int, **values: list[float | None]) -> Trace:
    feature = state.feature_names[int(state[SERIES]["feature"][row])]
    return Trace(sensor=_get_sensor_name(state, row), feature=feature, **values)


def _round_rows(values: Table) -> list[list[Any]]:
    """Return lists rounded to six significant digits of the largest value, with None for NaN."""
    largest = np.abs(values[values == values]).max(initial=0) or 1
    rounded = np.round(values, 5 - int(np.floor(np.log10(largest)))).astype(object)
    rounded[values != values] = None
    return list(rounded.tolist())


def _normalize_weights(weights: list[tuple[str, float]]) -> dict[str, float]:
    totals: dict[str, float] = {}
    for name, weight in weights:
        totals[name] = totals.get(name, 0) + weight
    largest = sorted(totals.items(), key=lambda item: -item[1])[: PARAMETERS.max_attributions]
    return {name: round(weight / (sum(totals.values()) or 1), 3) for name, weight in largest}


def _build_densities(state: State, finding: Finding, slot: int) -> Densities | None:
    block, axis = state[GROUP_FEATURES][["block", "axis"]][finding.group_feature].tolist()
    rows, models = np.array(list(finding.attribution)[: PARAMETERS.max_attributions]), get_kde_models(state)
    recent = read_recent_slots(state, rows, slot, min(max(slot - finding.onset_slot + 1, 3), WINDOW_SLOTS))
    residuals, scale = recent.residual[recent.residual == recent.residual], float(compute_nan_mean(recent.scale))
    if not len(residuals) or scale <= 0 or not models.cell_count[block]:
        return None
    # The KDEs hold asinh(difference / scale), so the curves are transformed back to the user's units.
    low, high = (
        min(residuals.min() - 0.5, -PARAMETERS.curve_half_width),
        max(residuals.max() + 0.5, PARAMETERS.curve_half_width),
    )
    points = np.linspace(low, high, PARAMETERS.curve_points)
    curves = evaluate_marginal(fit_density(residuals), 0, 0, points), evaluate_marginal(models, block, axis, points)
    (difference,) = _round_rows(scale * np.sinh(points)[None])
    window, reference = _round_rows(curves / (scale * np.cosh(points)))
    return Densities.model_construct(feature=finding.feature, difference=difference, window=window, reference=reference)
