// The readings of an incident's sensors, and the sentence that quotes them.

import { MAX_RESIDUAL_LINES, renderResidualChart } from "../charts/time-series.js";
import { formatQuantity, formatTime, getScoredUnit, toMillis } from "../format.js";
import { describeExpected, formatPair, getEndTime, listIntervals } from "../incident-text.js";
import { findLargestDeviation, getTraceSeries, loadSeries, selectPoints } from "../series.js";
import { renderCard } from "../widgets.js";
import { formatChartTitle, getZoom, loadReadings, renderReadingsCard, setZoom } from "./readings.js";

const RESIDUAL_CHART_HEIGHT = 260;

/** Return the charts of the selected sensor and the residuals of the others, or null if there are no readings. */
export async function loadIncidentReadings({ incident, evidence }, sensors, span) {
  const key = `incident ${incident.id}`;
  const affectedSensors = listAffectedSensors(incident, sensors);
  const features = [...new Set([...incident.diagnosis.features.map(({ name }) => name), ...incident.all_features])];
  const loadFeature = (members, feature) => {
    const options = { site: incident.site, feature, signalType: sensors.signal_types[feature] };
    return Promise.all(members.map((member) => loadSeries({ ...options, ...member }, span)));
  };
  if (affectedSensors.length) {
    const sample = incident.kind === "anomaly" ? selectSample(affectedSensors) : [];
    const residuals = await loadFeature(sample, features[0]);
    const fallback = sample[findMostDeviating(residuals, incident)];
    const readings = await loadReadings({
      key,
      site: incident.site,
      candidates: affectedSensors,
      fallback,
      features,
      span,
    });
    const charts = readings.charts.map((chart) =>
      chart.series.points.length ? chart : { ...chart, ...findEvidenceSeries(evidence, chart.totals) },
    );
    return { ...readings, charts, affectedSensors, residuals: residuals.filter(({ points }) => points.length) };
  }
  // A site-wide incident is about the site's median, which has no history. A sample of sensors shows the whole span.
  const [trace] = evidence?.traces ?? [];
  if (!trace) return null;
  const { feature } = trace;
  const totals = {
    sensor: trace.sensor,
    feature,
    unit: sensors.units[feature],
    signal_type: sensors.signal_types[feature],
  };
  const peers = await loadFeature(selectSample(listMembers(sensors.groups)), feature);
  return { key, charts: [{ totals, series: getTraceSeries(evidence, trace), peers }], affectedSensors, residuals: [] };
}

const listMembers = (groups) =>
  groups.flatMap(({ name: group, sensors }) => sensors.map(([sensor]) => ({ group, sensor })));

/** Return every sensor that an alert names, starting with those of the diagnosis, in order of their contribution. */
function listAffectedSensors(incident, { groups }) {
  const ranks = new Map([...new Set([...incident.diagnosis.sensors, ...incident.all_sensors])].map((s, i) => [s, i]));
  const affectedGroups = new Set(incident.all_groups);
  return listMembers(groups.filter(({ name }) => affectedGroups.has(name)))
    .filter(({ sensor }) => ranks.has(sensor))
    .sort((a, b) => ranks.get(a.sensor) - ranks.get(b.sensor));
}

/** Return the index of the series that best shows the headline's change, or -1 if that is unknown. */
function findMostDeviating(seriesList, incident) {
  const { change } = incident.diagnosis.features[0] ?? {};
  if (change !== "higher" && change !== "lower") return -1; // The size of a deviation says little about other changes.
  const span = [toMillis(incident.started), incident.open ? Infinity : toMillis(incident.time)];
  const points = seriesList.map((series) => findLargestDeviation(selectPoints(series, span), change));
  const largest = findLargestDeviation(points.filter(Boolean), change);
  return largest ? points.indexOf(largest) : -1;
}

/** Return as many of `members` as one chart can show, covering as many groups as possible. */
function selectSample(members) {
  const firstByGroup = new Map(members.toReversed().map((member) => [member.group, member]));
  return [...new Set([...members.filter((member) => firstByGroup.get(member.group) === member), ...members])].slice(
    0,
    MAX_RESIDUAL_LINES,
  );
}

/** Return the series and peers in `evidence`, which outlasts the history's retention. */
function findEvidenceSeries(evidence, { sensor, feature }) {
  const trace = evidence?.traces.find((item) => item.sensor === sensor && item.feature === feature);
  const peers = trace === evidence?.traces[0] ? evidence?.peers : [];
  return trace && { series: getTraceSeries(evidence, trace), peers: peers.map((p) => getTraceSeries(evidence, p)) };
}

/** Return the visible point that a chart circles: the last one before a silence, or else the largest deviation. */
function findMarker(key, { totals, series }, incident, site) {
  const [from, to] = getZoom(key) ?? [-Infinity, Infinity];
  const [started, ended] = [toMillis(incident.started), getEndTime(incident, site)];
  if (incident.kind === "silence") {
    const [[silenceStart] = [started]] = listIntervals(incident, "sensors", totals.sensor, site);
    const point = series.points.findLast(({ time, value }) => time <= silenceStart && value != null);
    return point?.time >= from && point.time <= to ? point : null;
  }
  const { change } = incident.diagnosis.features.find(({ name }) => name === totals.feature) ?? {};
  return findLargestDeviation(selectPoints(series, [Math.max(from, started), Math.min(to, ended)]), change);
}

/** Quote the point that the first chart circles, so that the page's numbers always belong to the chart shown. */
export function describeFirstChart({ key, charts: [chart] }, incident, site) {
  const marker = chart && findMarker(key, chart, incident, site);
  if (!marker) return null;
  const { sensor, feature, unit, signal_type: signalType } = chart.totals;
  const scoredUnit = getScoredUnit(unit, signalType);
  const quantity = { counter: `${feature} rate`, switch: `${feature} fraction of time on` }[signalType] ?? feature;
  const subject = `the ${quantity} of ${sensor}`;
  if (incident.kind === "silence")
    return `Before that, ${subject} was ${formatQuantity(marker.value, scoredUnit)} on ${formatTime(marker.time)}.`;
  const [observed, expected] = formatPair(marker.value, marker.expected, scoredUnit);
  const comparison = describeExpected(incident.diagnosis.basis, expected);
  return `At its largest deviation, on ${formatTime(marker.time)}, ${subject} was ${observed}${comparison}.`;
}

export function renderIncidentReadings(readings, incident, site, span) {
  const { key, charts, residuals, affectedSensors } = readings;
  const wholeIncident = [[toMillis(incident.started), getEndTime(incident, site)]];
  const getAnnotations = (chart) => ({
    intervals: affectedSensors.length ? listIntervals(incident, "sensors", chart.totals.sensor, site) : wholeIncident,
    marker: findMarker(key, chart, incident, site),
  });
  const totals =
    residuals.length > 1 &&
    (charts.find((chart) => chart.totals.feature === residuals[0].feature)?.totals ?? residuals[0]);
  return [
    renderReadingsCard(readings, span, getAnnotations),
    totals &&
      renderCard(
        "Deviation of each sensor",
        residuals.length < affectedSensors.length
          ? `Observed minus expected, for ${residuals.length} of ${affectedSensors.length} sensors.`
          : "Observed minus expected.",
        renderResidualChart({
          key: "residuals",
          seriesList: residuals,
          title: formatChartTitle(totals),
          unit: getScoredUnit(totals.unit, totals.signal_type),
          height: RESIDUAL_CHART_HEIGHT,
          range: getZoom(key) ?? span,
          intervals: wholeIncident,
          setZoom: (zoom) => setZoom(key, zoom),
        }),
      ),
  ];
}
