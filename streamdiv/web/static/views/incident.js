// The Incident view: the readings from before its onset to after its end, its evidence, its history and its actions.

import { ApiError, getJson, isLive } from "../api.js";
import { renderHeatmap } from "../charts/heatmap.js";
import { hasPositions, renderMap } from "../charts/map.js";
import { getScoreGrid } from "../charts/score-grid.js";
import { h } from "../dom.js";
import { formatList, formatScore, formatTime, parseDuration, toMillis } from "../format.js";
import {
  SCORE_HINT,
  describeAlert,
  describeChange,
  describeDiagnosis,
  describeReason,
  formatHeadline,
  formatIncidentDuration,
  getEndTime,
} from "../incident-text.js";
import { getIncidentUrl } from "../links.js";
import { paginate, renderCard, renderColumns, renderFacts, renderNote } from "../widgets.js";
import { renderActions, renderFailure } from "./actions.js";
import { listIncidentActions, renderIncidentCorrection } from "./corrections.js";
import { renderAttributionCard, renderDensityCard } from "./evidence.js";
import { renderStatusBadge } from "./incident-list.js";
import { describeFirstChart, loadIncidentReadings, renderIncidentReadings } from "./incident-readings.js";
import { renderIncidentMuteControls } from "./mutes.js";

const MAX_CONTEXT_GROUPS = 16; // In a site this small, the heat map also shows the unaffected groups.
const INITIAL_ALERT_COUNT = 10;

export const getTitle = () => "Incident";

export async function findSiteName([id], incidents) {
  return (incidents.find((item) => item.id === id) ?? (await loadDetail(id, incidents)).incident).site;
}

async function loadDetail(id, incidents) {
  if (!id) throw new ApiError("This URL has no incident id.");
  return getJson(`incidents/${encodeURIComponent(id)}`).catch(async (error) => {
    const incident = incidents.find((item) => item.id === id);
    if (isLive || !incident) throw error;
    return { incident, alerts: (await getJson("alerts"))[id], isEvidenceOmitted: true };
  });
}

export async function loadData({ parameters: [id], incidents, site, sensors }) {
  const detail = await loadDetail(id, incidents);
  const span = computeDisplaySpan(detail.incident, site);
  const [since, until] = span.map((time) => new Date(time).toISOString());
  const [scores, readings, corrections] = await Promise.all([
    getJson("scores", { site: site.site, since, until }),
    loadIncidentReadings(detail, sensors, span),
    isLive && getJson("corrections"),
  ]);
  return { ...detail, span, scores, readings, corrections };
}

/** Return the incident's time range, with a margin on each side that shows its onset and recovery. */
function computeDisplaySpan(incident, site) {
  const [started, ended] = [toMillis(incident.started), getEndTime(incident, site)];
  const margin = Math.max((ended - started) / 2, 2 * parseDuration(site.window ?? "1h"));
  return [started - margin, Math.min(ended + margin, Math.max(ended, toMillis(site.watermark ?? ended)))];
}

export function renderView(context) {
  const { status, site, sensors, incident, alerts, evidence, readings, span } = context;
  const [history, moreButton] = paginate(`history ${incident.id}`, alerts, INITIAL_ALERT_COUNT);
  // Values that fail a check have no residual, so the distribution would show only the healthy ones.
  const hasDensity = incident.kind === "anomaly" && !incident.diagnosis.features[0]?.check;
  return [
    h("a.back", { href: "#/" }, "‹ All incidents"),
    renderLead(context),
    h(
      "div.tools",
      { key: "facts" },
      renderFacts(
        ["Began", formatTime(incident.started)],
        ["First alert", formatTime(alerts[0].time)],
        !incident.open && ["Ended", formatTime(incident.time)],
        [incident.open ? "Open for" : "Lasted", formatIncidentDuration(incident, site)],
        incident.kind === "anomaly" && ["Highest score", formatScore(incident.peak)],
      ),
      isLive && renderIncidentActions(incident, status.mutes, context.corrections),
    ),
    renderFailure(),
    readings && renderIncidentReadings(readings, incident, site, span),
    context.isEvidenceOmitted &&
      hasDensity &&
      renderNote("To keep this report small, only stronger incidents have a residual distribution."),
    renderColumns(
      "why",
      renderAttributionCard(incident, readings?.affectedSensors ?? [], site),
      hasDensity && evidence?.densities && renderDensityCard(incident, evidence, sensors),
    ),
    renderScoreCards(context),
    renderCard("History", `The alerts of incident ${incident.id}.`, history.map(renderHistoryRow), moreButton),
  ];
}

function renderIncidentActions(incident, mutes, corrections) {
  return renderActions(listIncidentActions(incident, corrections), [
    renderIncidentMuteControls(incident, mutes),
    renderIncidentCorrection(corrections, incident),
  ]);
}

function renderLead({ site, sensors, incident, alerts, readings }) {
  const [mainFeature] = incident.diagnosis.features;
  const otherFeatures = new Map(alerts.flatMap((alert) => alert.features.map((feature) => [feature.name, feature])));
  otherFeatures.delete(mainFeature?.name);
  const chartSummary = readings && describeFirstChart(readings, incident, site);
  // These diagnoses state something that the chart's largest deviation does not.
  const needsDiagnosis =
    !chartSummary ||
    incident.kind === "silence" ||
    incident.diagnosis.basis === "range" ||
    mainFeature?.check === "duration";
  return h(
    "div.lead",
    h("h1", renderStatusBadge(incident), " ", formatHeadline(incident)),
    h(
      "p",
      needsDiagnosis && `${describeDiagnosis(incident, sensors.signal_types)}. `,
      chartSummary,
      incident.kind === "anomaly" &&
        otherFeatures.size > 0 &&
        ` Also: ${formatList([...otherFeatures.values()].map(describeChange))}.`,
      incident.delayed && " These readings arrived long after the rest.",
      incident.into && [
        " It was merged into ",
        h("a", { href: getIncidentUrl(incident.into) }, "another incident"),
        ".",
      ],
    ),
  );
}

function renderScoreCards({ site, sensors, incident, alerts, scores, span }) {
  const grid = getScoreGrid(scores);
  const [started, ended] = [toMillis(incident.started), getEndTime(incident, site)];
  const groups =
    incident.scope === "site" || grid.groups.length <= MAX_CONTEXT_GROUPS
      ? grid.groups
      : incident.all_groups.filter((group) => grid.rowByGroup.has(group));
  if (!groups.length || ended < grid.start) return null;
  const peakTime =
    incident.kind === "anomaly" ? grid.findPeakTime(incident.all_groups, [started, ended]) : toMillis(alerts[0].time);
  const options = { key: `incident ${incident.id}`, grid, span, incidents: [incident], site };
  return renderColumns(
    "where",
    renderCard("Scores around the incident", SCORE_HINT, renderHeatmap({ ...options, groups })),
    hasPositions(sensors) &&
      renderCard(
        "Where",
        "Slide through time to see it spread.",
        renderMap({ ...options, sensors, defaultTime: incident.open && isLive ? Infinity : peakTime }),
      ),
  );
}

/** The alert's own summary is not shown, as its times are in the site's zone rather than the selected one. */
function renderHistoryRow(alert) {
  const event = { firing: "Opened", updated: "Changed", resolved: describeReason(alert.reason) }[alert.status];
  const sensorList = alert.sensors.length ? ` (${formatList(alert.sensors, 6)})` : "";
  return h(
    "div.event",
    h(
      "span",
      h("strong", event),
      " ",
      formatTime(alert.time),
      alert.kind === "anomaly" && ` · score ${formatScore(alert.score)}`,
    ),
    alert.status !== "resolved" && h("span.muted", describeAlert(alert), sensorList),
  );
}
