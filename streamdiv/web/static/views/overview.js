// The Overview: open and recent incidents, the sensor ranking, the heat map and the map.

import { getJson, isLive } from "../api.js";
import { renderHeatmap } from "../charts/heatmap.js";
import { hasPositions, renderMap } from "../charts/map.js";
import { getScoreGrid } from "../charts/score-grid.js";
import { ZOOM_HINT } from "../charts/zoom.js";
import { h } from "../dom.js";
import { formatCount, formatDuration, formatList, formatNumber, formatTime } from "../format.js";
import { SCORE_HINT, describeChange } from "../incident-text.js";
import { matchesIncidentId, matchesSearch } from "../search.js";
import { state, updateState } from "../state.js";
import { paginate, renderCard, renderColumns, renderNote } from "../widgets.js";
import { renderFailure } from "./actions.js";
import { renderNotices, renderStartupState } from "./health.js";
import { renderIncidentsCard } from "./incident-list.js";
import { renderMuteNotices } from "./mutes.js";
import { getPeriodSpan, renderPeriodSelect } from "./period.js";
import { renderRankingCard } from "./ranking.js";

export const getTitle = () => "Overview";

export async function loadData({ site }) {
  if (!site) return {};
  const span = getPeriodSpan(site);
  return { scores: await getJson("scores", { site: site.site, since: span && new Date(span[0]).toISOString() }) };
}

export function renderView({ status, site, incidents: allIncidents, scores, sensors }) {
  const startupState = renderStartupState(status, site);
  if (!site) return [startupState, renderMuteNotices(status.mutes)];
  const grid = getScoreGrid(scores);
  const incidents = allIncidents.filter((incident) => incident.site === site.site);
  const members = new Map(sensors.groups.map((group) => [group.name, group.sensors.map(([name]) => name)]));
  const matchingGroups = grid.groups.filter((group) => matchesSearch(group, members.get(group) ?? []));
  // A search for something else, such as a feature or an incident, leaves all groups visible.
  const groups = matchingGroups.length ? matchingGroups : grid.groups;
  const options = { key: `site ${site.site} ${state.period}`, grid, groups, incidents, site };
  // A report's map starts at the highest score, which is more informative than the last tick.
  const defaultTime = isLive ? Infinity : grid.findPeakTime();
  const emptyText = incidents.length
    ? "No incident matches the search."
    : "No group has behaved unlike its peers or its own past.";
  return [
    startupState ?? renderSummary(status, site, sensors, incidents),
    renderNotices(status),
    renderMuteNotices(status.mutes),
    renderFailure(),
    renderOtherSites(allIncidents, site),
    (!startupState || incidents.length > 0) &&
      renderColumns(
        "lists",
        renderIncidentsCard(incidents.filter(matchesIncident), site, emptyText, sensors.signal_types),
        renderRankingCard(sensors, incidents, site),
      ),
    !startupState &&
      renderColumns(
        "charts",
        renderCard(
          "Scores over time",
          `${SCORE_HINT} Select an alert or a group's name to open it. ${ZOOM_HINT}`,
          isLive && h("div.corner", { key: "period" }, renderPeriodSelect()),
          groups.length ? renderHeatmap(options) : renderNote("No scores in this period."),
        ),
        grid.columns > 0 &&
          hasPositions(sensors) &&
          renderCard(
            sensors.geographic ? "Map" : "Floor plan",
            "Slide through time to see an incident spread. Select a sensor to open it.",
            renderMap({ ...options, sensors, defaultTime, highlightedGroups: matchingGroups }),
          ),
      ),
    !startupState &&
      !hasPositions(sensors) &&
      renderNote("For a map, give the sensors x and y, or lat and lon, in a sensors table (--sensors)."),
  ];
}

function matchesIncident(incident) {
  // The headline itself is not searched: "3" must not match "3 sensors".
  const diagnosis =
    incident.kind === "silence" ? "silence, stopped reporting" : incident.diagnosis.features.map(describeChange);
  return (
    matchesIncidentId(incident.id) ||
    matchesSearch(diagnosis, incident.all_groups, incident.all_sensors, incident.all_features)
  );
}

function renderSummary({ recording }, site, { coverage }, incidents) {
  const openCount = incidents.filter((incident) => incident.open).length;
  const siteSize = `${formatCount(site.sensors, "sensor")} in ${formatCount(site.groups.length, "group")}`;
  if (!isLive) {
    const heading = incidents.length ? `${formatCount(incidents.length, "incident")} found` : "No incidents found";
    const span = `from ${formatTime(recording.start)} to ${formatTime(recording.end)}`;
    return h(
      "div.lead",
      h("h1", heading, openCount > 0 && `, ${openCount} still open at the end`),
      h("p", recording.name && `${recording.name}: `, `${siteSize}, ${span}. `, describeCoverage(coverage)),
    );
  }
  const unscoredCount = site.groups.filter((group) => group.state !== "scored").length;
  return h(
    "div.lead",
    h(
      "h1",
      openCount
        ? `${formatCount(openCount, "incident")} ${openCount === 1 ? "is" : "are"} open`
        : "No incident is open",
    ),
    h(
      "p",
      `${siteSize}, processed up to ${formatTime(site.watermark)}. `,
      unscoredCount > 0 && h("a", { href: "#/health" }, `${formatCount(unscoredCount, "group")} without a score.`),
    ),
  );
}

/** Describe what limits the meaning of the incident count: derived quantities, missing peers and unscored time. */
function describeCoverage({ series, counters, without_peers: withoutPeers, mean_unscored_seconds: unscoredSeconds }) {
  const duration = formatDuration(unscoredSeconds * 1000);
  return [
    counters > 0 && `The hourly rate of ${formatCount(counters, "counter")} was scored. `,
    withoutPeers > 0 &&
      (series > 1
        ? `${formatNumber(withoutPeers)} of ${formatNumber(series)} series had no peers. `
        : "It had no peers. "),
    unscoredSeconds > 0 &&
      (series > 1 ? `On average, a series was not scored for ${duration}.` : `It was not scored for ${duration}.`),
  ];
}

function renderOtherSites(incidents, site) {
  const sites = [
    ...new Set(
      incidents.filter((incident) => incident.open && incident.site !== site.site).map((incident) => incident.site),
    ),
  ];
  const [visibleItems, moreButton] = paginate("sites", sites, 8);
  const renderSiteButton = (name) =>
    h("button", { onclick: () => updateState({ site: name }, { reload: true }) }, name);
  return (
    sites.length > 0 &&
    h(
      "p.buttons",
      { key: "elsewhere" },
      "Open incidents at other sites:",
      visibleItems.map(renderSiteButton),
      moreButton,
    )
  );
}
