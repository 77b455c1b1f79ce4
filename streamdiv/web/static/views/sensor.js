// The Sensor and Group views: a verdict, readings, incidents and scores, with or without an incident.

import { ApiError, getJson, isLive } from "../api.js";
import { renderHeatmap } from "../charts/heatmap.js";
import { getScoreGrid } from "../charts/score-grid.js";
import { h } from "../dom.js";
import {
  formatCount,
  formatDuration,
  formatList,
  formatSigned,
  formatTime,
  getScoredUnit,
  toMillis,
} from "../format.js";
import { SCORE_HINT, describeChange, listIntervals } from "../incident-text.js";
import { renderGroupLink, renderSensorLink } from "../links.js";
import { FLAGS } from "../series.js";
import { renderBadge, renderCard, renderNote, renderPagedTable } from "../widgets.js";
import { renderActions, renderFailure } from "./actions.js";
import { createResetAction } from "./corrections.js";
import { renderIncidentsCard } from "./incident-list.js";
import { renderMuteForm, renderMuteFormButton, renderMuteNotices } from "./mutes.js";
import { getPeriodSpan, renderPeriodSelect } from "./period.js";
import { formatDifference } from "./ranking.js";
import { getZoom, loadReadings, renderReadingsCard } from "./readings.js";

const SCORED_QUANTITIES = {
  counter: "is a counter, so its hourly rate is scored",
  switch: "is a switch, so its fraction of time on is scored",
  angle: "is an angle, so its direction is scored",
};

export const getTitle = ({ parameters: [, group, sensor] }) => sensor ?? group;
export const findSiteName = ([site]) => site;

export async function loadData({ parameters: [siteName, group, sensor], site, sensors }) {
  const names = sensors?.groups.find(({ name }) => name === group)?.sensors.map(([name]) => name) ?? [];
  const candidates = names.filter((name) => (sensor ?? name) === name).map((name) => ({ group, sensor: name }));
  if (site?.site !== siteName || !candidates.length)
    throw new ApiError(`There is no ${sensor == null ? "group" : "sensor"} “${sensor ?? group ?? ""}”.`);
  const span = getPeriodSpan(site);
  const [readings, scores] = await Promise.all([
    loadReadings({ key: JSON.stringify([siteName, group, sensor]), site: siteName, candidates, span }),
    sensor == null && getJson("scores", { site: siteName, since: span && new Date(span[0]).toISOString() }),
  ]);
  return { readings, scores };
}

export function renderView({
  parameters: [, group, sensor],
  status,
  site,
  sensors,
  incidents: allIncidents,
  readings,
  scores,
}) {
  const isGroupView = sensor == null;
  const groupIncidents = allIncidents.filter((item) => item.site === site.site && item.all_groups.includes(group));
  const incidents = groupIncidents.filter((incident) => isGroupView || incident.all_sensors.includes(sensor));
  const verdict = computeVerdict({ site, group, sensor, incidents: groupIncidents, totals: readings.groupTotals });
  const getAnnotations = (chart) => ({
    caption: h("p.muted", describeScoring(chart, site.site, !getZoom(readings.key))),
    intervals: incidents
      .filter(({ all_features: features }) => !features.length || features.includes(chart.totals.feature))
      .flatMap((incident) => listIntervals(incident, "sensors", chart.totals.sensor, site)),
  });
  return [
    h("a.back", { href: "#/" }, "‹ Overview"),
    h(
      "div.lead",
      h("h1", renderBadge(verdict.variant, verdict.label), " ", sensor ?? group),
      h(
        "p",
        isGroupView
          ? `A group of ${formatCount(readings.candidates.length, "sensor")}. `
          : group !== sensor && ["A sensor in ", renderGroupLink(site.site, group), ". "],
        verdict.text,
      ),
    ),
    isLive && renderControls(site.site, group, sensor, status.mutes, readings.groupTotals),
    renderReadingsCard(readings, getPeriodSpan(site) ?? computeFullSpan(readings.charts, site), getAnnotations),
    renderIncidentsCard(
      incidents,
      site,
      `No incident names this ${isGroupView ? "group" : "sensor"}.`,
      sensors.signal_types,
    ),
    renderTotalsCard(site, readings.groupTotals, sensor),
    isGroupView && renderScoresCard(readings.key, getScoreGrid(scores), group, incidents, site),
  ];
}

function renderControls(site, group, sensor, mutes, groupTotals) {
  const isGroupView = sensor == null;
  const features = groupTotals
    .filter((totals) => (sensor ?? totals.sensor) === totals.sensor)
    .map(({ feature }) => feature);
  const appliesHere = (mute) =>
    !mute.incident && Object.entries({ site, group, sensor }).every(([field, name]) => (mute[field] ?? name) === name);
  return [
    h(
      "div.tools",
      { key: "tools" },
      renderPeriodSelect(),
      renderActions(isGroupView ? [] : [createResetAction(site, group, sensor)], renderMuteFormButton()),
    ),
    renderMuteForm(isGroupView ? { site, group } : { site, sensor }, [...new Set(features)]),
    renderFailure(),
    renderMuteNotices(mutes.filter(appliesHere), { includeScheduled: true }),
  ];
}

/** Return the range from the first loaded reading to the site's watermark, so that a final silence is visible. */
function computeFullSpan(charts, site) {
  const times = charts.flatMap(({ series: { points } }) => (points.length ? [points[0].time, points.at(-1).time] : []));
  const last = Math.max(toMillis(site.watermark ?? 0), ...times);
  return [Math.min(last - 1000, ...times), last];
}

/** Return the most important finding about `sensor` or, if that is undefined, about its whole `group`. */
function computeVerdict({ site, group, sensor, incidents, totals }) {
  const isSubject = (entry) => entry.group === group && (sensor ?? entry.sensor) === entry.sensor;
  const isNamed = (groups, sensors) => groups.includes(group) && (sensor == null || sensors.includes(sensor));
  const formatSubject = (entries) => (sensor == null ? formatList([...new Set(entries.map((e) => e.sensor))]) : "It");
  const createVerdict = (variant, label, text) => ({ variant, label, text });
  const when = isLive ? "now" : "at the end of the recording";

  const anomaly = incidents.find((item) => item.open && item.kind === "anomaly" && isNamed(item.groups, item.sensors));
  if (anomaly) {
    const changes = formatList(anomaly.features.map(describeChange));
    return createVerdict("alarm", "Under alert", `Since ${formatTime(anomaly.started)}: ${changes}.`);
  }
  const silent = site.silent.filter(isSubject);
  if (silent.length) {
    const since = silent[0].since ? ` on ${formatTime(silent[0].since)}` : "";
    return createVerdict("alarm", "Silent", `${formatSubject(silent)} stopped reporting${since}.`);
  }
  const badClocks = site.bad_clocks.filter(isSubject);
  if (badClocks.length)
    return createVerdict(
      "alarm",
      "Bad clock",
      `${formatSubject(badClocks)} sent wrong times, so readings are excluded.`,
    );
  const namingIncidents = incidents.filter((item) => isNamed(item.all_groups, item.all_sensors));
  const recurring = namingIncidents.find((item) => item.open && item.recurring);
  if (recurring) {
    const changes = formatList(recurring.diagnosis.features.map(describeChange));
    return createVerdict(
      "alarm",
      "Recurring fault",
      `Since ${formatTime(recurring.started)}: ${changes}, in episodes.`,
    );
  }
  const count = namingIncidents.length;
  const past = count ? `It was in ${formatCount(count, "earlier incident")}.` : "It was in no incident.";
  const { state: groupState } = site.groups.find(({ name }) => name === group) ?? { state: "warming up" };
  const offsets = totals.filter((entry) => isSubject(entry) && entry.standing_difference);
  if (offsets.length && groupState !== "warming up") {
    const text = `${formatSubject(offsets)} differed from similar sensors from the start, which raises no alert.`;
    return createVerdict("neutral", "Persistent offset", `${text} ${past}`);
  }
  return groupState === "scored"
    ? createVerdict("good", "Normal", `No fault is detected ${when}. ${past}`)
    : createVerdict("neutral", "Not scored", `It has no score ${when}: ${groupState}. ${past}`);
}

/** Describe which quantity was scored, against what, and for how long nothing was. */
function describeScoring({ totals, series }, site, isFullSpan) {
  if (isFullSpan && series.points.length && series.points.every((point) => point.flag === FLAGS.notEvaluated))
    return `None of these values of ${totals.feature} was scored.`;
  const peerLinks = totals.peers.map(([group, sensor], i) => [i > 0 && ", ", renderSensorLink(site, group, sensor)]);
  return [
    `${totals.feature} ${SCORED_QUANTITIES[totals.signal_type] ?? "is scored"} against `,
    peerLinks.length ? ["its peers ", peerLinks, ". "] : "its own past, with no peers. ",
    totals.unjudged_seconds > 0 &&
      `For ${formatDuration(totals.unjudged_seconds * 1000)} it was not scored (warm-up, silence or too few readings).`,
  ];
}

function renderTotalsCard(site, groupTotals, sensor) {
  const renderCells = (totals) => {
    const unit = getScoredUnit(totals.unit, totals.signal_type);
    return [
      sensor == null
        ? [renderSensorLink(site.site, totals.group, totals.sensor), " ", h("span.aside", totals.feature)]
        : totals.feature,
      ...[totals.alerted_seconds, totals.failed_seconds, totals.unjudged_seconds].map((s) =>
        s ? h("time", formatDuration(s * 1000)) : "–",
      ),
      formatDifference(totals.summed_difference, totals),
      ...[totals.standing_difference, totals.new_normal_difference].map((v) => (v ? formatSigned(v, unit) : "–")),
    ];
  };
  const headings = ["Under alert", "Failed a check", "Not scored", "Difference", "Initial offset", "Accepted change"];
  return renderCard(
    "Totals",
    "The difference is observed minus expected, summed over time.",
    renderPagedTable(
      "totals",
      [sensor == null ? "Sensor" : "Feature", ...headings],
      groupTotals.filter((totals) => (sensor ?? totals.sensor) === totals.sensor),
      renderCells,
    ),
  );
}

function renderScoresCard(key, grid, group, incidents, site) {
  return renderCard(
    "Scores over time",
    SCORE_HINT,
    grid.rowByGroup.has(group)
      ? renderHeatmap({ key, grid, groups: [group], incidents, site })
      : renderNote("No scores in this period."),
  );
}
