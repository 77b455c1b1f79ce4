// Text and times that describe incidents.

import { formatCount, formatDuration, formatList, formatNumber, formatQuantity, toMillis } from "./format.js";

const CHANGE_LABELS = {
  higher: "too high",
  lower: "too low",
  noisier: "unusually noisy",
  stuck: "stuck",
  shape: "in an unusual pattern",
  relation: "out of step with other features",
};
const CHECK_LABELS = {
  flatline: "flatlined",
  outage: "in an outage",
  implausible: "at implausible values",
  spikes: "spiking",
  duration: "in one state for too long",
};
const MAX_NAMED_GROUPS = 3; // A headline with more names only the one that was longest under alert.
const BASIS_LABELS = { peers: "similar sensors", past: "its own past" };
const REASON_LABELS = {
  recovered: "Recovered",
  merged: "Merged",
  accepted: "Accepted",
  "new-normal": "New normal",
  expired: "Expired",
};

export const SCORE_HINT = "A score of 1 is the alert threshold; higher means stronger evidence.";

export const describeReason = (reason) => REASON_LABELS[reason] ?? "Resolved";
export const describeChange = ({ name, check, change }) => `${name} ${CHECK_LABELS[check] ?? CHANGE_LABELS[change]}`;

/** A recurring fault stays open between its episodes, and then affects no sensor. */
const isBetweenEpisodes = ({ recurring, scope, groups }) => recurring && scope === "local" && !groups.length;

/** Return `[groups, sensors]`: those currently affected or, once there are none, all that were affected. */
const getAffectedNames = (incident) =>
  incident.open && !isBetweenEpisodes(incident)
    ? [incident.groups, incident.sensors]
    : [incident.all_groups, incident.all_sensors];

const formatSensors = (sensors) =>
  /^sensor/i.test(sensors[0]) ? formatList(sensors) : `sensor${sensors.length === 1 ? "" : "s"} ${formatList(sensors)}`;

/** Sort `groups` by their time under alert in `incident`, longest first. */
function sortByDuration(groups, incident) {
  const durations = new Map();
  for (const { names, start, end } of incident.intervals.groups)
    for (const name of names)
      durations.set(name, (durations.get(name) ?? 0) + toMillis(end ?? incident.time) - toMillis(start));
  return groups.toSorted((a, b) => (durations.get(b) ?? 0) - (durations.get(a) ?? 0));
}

export function formatHeadline(incident) {
  const [names, sensors] = getAffectedNames(incident);
  const groups = names.length > MAX_NAMED_GROUPS ? sortByDuration(names, incident) : names;
  return describeAlert({ ...incident, groups, sensors, features: incident.diagnosis.features });
}

export function describeAlert(alert) {
  const { kind, scope, groups, sensors, features, degradation, recurring } = alert;
  if (degradation) return `Detection is degraded: ${degradation.replaceAll("-", " ")}`;
  if (isBetweenEpisodes(alert)) return "Normal between episodes";
  const location =
    scope === "site"
      ? "The whole site"
      : groups.length > MAX_NAMED_GROUPS
        ? `${groups[0]} and ${groups.length - 1} more groups`
        : formatList(groups);
  const change = features.length ? describeChange(features[0]) : "unusual readings";
  if (kind === "anomaly") return `${location}: ${change}${recurring ? ", recurring" : ""}`;
  const subject = sensors.length > 1 ? `: ${formatCount(sensors.length, "sensor")}` : ": a sensor";
  const isOwnGroup = sensors.length === 1 && sensors[0] === location;
  return `${location}${isOwnGroup ? "" : subject} stopped reporting ${formatList(features.map(({ name }) => name))}`.trim();
}

/** Summarize the incident's diagnosis. `signalTypes` maps each feature that is not a level to its signal type. */
export function describeDiagnosis(incident, signalTypes) {
  const { features, basis, summary } = incident.diagnosis;
  if (incident.degradation) return summary;
  const [feature] = features;
  const [, sensors] = getAffectedNames(incident);
  if (incident.kind === "silence") {
    const earlier = incident.all_sensors.filter((sensor) => !sensors.includes(sensor));
    const missing = features.length ? formatList(features.map(({ name }) => name)) : "readings";
    const suffix = earlier.length ? `; earlier also ${formatList(earlier)}` : "";
    return `No ${missing} from ${formatSensors(sensors)}${suffix}`;
  }
  if (basis === "range") {
    const value = feature?.observed == null ? "a value" : formatQuantity(feature.observed, feature.unit, 4);
    return `Read ${value}, outside the valid range`;
  }
  if (feature?.check === "duration") {
    const [observed, expected] = [feature.observed, feature.expected].map((seconds) => formatDuration(seconds * 1000));
    if (["noisier", "shape"].includes(feature.change)) return `Cycled every ${observed}; usually every ${expected}`;
    return `One state lasted ${observed}; usually under ${expected}`;
  }
  if (!["higher", "lower"].includes(feature?.change) || feature.observed == null || feature.expected == null)
    return sensors.length ? `Seen in ${formatSensors(sensors)}` : "Seen in the site's median";
  const signalType = signalTypes[feature.name];
  const [observed, expected] = formatPair(feature.observed, feature.expected, feature.unit);
  const verb = { counter: "Its rate averaged", switch: "Its fraction of time on averaged" }[signalType] ?? "Averaged";
  return `${verb} ${observed}${describeExpected(basis, expected)}`;
}

export const describeExpected = (basis, text) =>
  basis in BASIS_LABELS ? `; ${BASIS_LABELS[basis]} suggested ${text}` : `; expected ${text}`;

/** Format two values with enough digits to distinguish them. */
export function formatPair(first, second, unit) {
  const digits = [3, 4, 5, 6].find((count) => formatNumber(first, count) !== formatNumber(second, count)) ?? 3;
  return [first, second].map((value) => formatQuantity(value, unit, digits));
}

/** Return the end time in milliseconds. An open incident extends to the site's watermark. */
export function getEndTime(incident, site) {
  return Math.max(toMillis(incident.time), incident.open && site?.watermark ? toMillis(site.watermark) : -Infinity);
}

/** Return the time ranges during which `incident` affected `name`. `kind` is "groups", "sensors" or "features". */
export function listIntervals(incident, kind, name, site) {
  return incident.intervals[kind]
    .filter(({ names }) => names.includes(name))
    .map(({ start, end }) => [toMillis(start), end ? toMillis(end) : getEndTime(incident, site)]);
}

export const formatIncidentDuration = (incident, site) =>
  formatDuration(getEndTime(incident, site) - toMillis(incident.started));
