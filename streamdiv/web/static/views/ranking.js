// The sortable table of the sensors that deviated most.

import { h } from "../dom.js";
import { formatDate, formatDuration, formatList, formatSigned } from "../format.js";
import { listIntervals } from "../incident-text.js";
import { renderSensorLink } from "../links.js";
import { matchesSearch } from "../search.js";
import { state, updateState } from "../state.js";
import { renderCard, renderNote, renderPagedTable } from "../widgets.js";

const INITIAL_ROW_COUNT = 6;
const DIFFERENCE_HINT = "Observed minus expected, summed over time. For power in kW, the kWh gained or lost.";

/** Format one of a series' summed differences. The hourly rate of a counter sums to the counter's own unit. */
export const formatDifference = (difference, { unit, signal_type: signalType }) =>
  formatSigned(difference, { counter: unit ?? "units", switch: "h" }[signalType] ?? `${unit ?? "units"}·h`);

export function renderRankingCard({ ranking, standing: offsetSeries }, incidents, site) {
  // Differences in one unit compare directly; across features, the time under alert does.
  const order = state["ranking order"] ?? (site.features.length > 1 ? "alerted_seconds" : "incident_difference");
  const matches = sortEntries(ranking, order).filter((entry) =>
    matchesSearch(entry.sensor, entry.group, entry.feature),
  );
  const renderSortButton = (field, label, title) =>
    h(
      "button.sort",
      { title, "aria-pressed": String(field === order), onclick: () => updateState({ "ranking order": field }) },
      label,
    );
  const headings = [
    renderSortButton("sensor", "Sensor"),
    renderSortButton("alerted_seconds", "Under alert"),
    [
      renderSortButton("incident_difference", "In incidents", DIFFERENCE_HINT),
      " / ",
      renderSortButton("summed_difference", "overall", DIFFERENCE_HINT),
    ],
  ];
  const renderCells = (entry) => [
    [
      renderSensorLink(site.site, entry.group, entry.sensor),
      " ",
      site.features.length > 1 && h("span.aside", entry.feature),
    ],
    entry.alerted_seconds
      ? [h("time", formatDuration(entry.alerted_seconds * 1000)), h("span.muted", formatDates(entry, incidents, site))]
      : "never",
    [
      entry.incident_difference ? formatDifference(entry.incident_difference, entry) : "–",
      h("span.muted", formatDifference(entry.summed_difference, entry)),
    ],
  ];
  return renderCard(
    "Sensors that deviated most",
    order.endsWith("difference") &&
      site.features.length > 1 &&
      "Each difference ranks relative to its feature's largest.",
    matches.length
      ? renderPagedTable("ranking", headings, matches, renderCells, INITIAL_ROW_COUNT)
      : renderNote(ranking.length ? "No ranked sensor matches the search." : "No sensor has been scored."),
    offsetSeries.length > 0 &&
      renderNote(
        "Persistent offset from peers, which raises no alert: ",
        h("a", { href: "#/health" }, formatList([...new Set(offsetSeries.map((entry) => entry.sensor))], 5)),
        ".",
      ),
  );
}

/** Sort by the field `order`. Units differ by feature, so a difference counts relative to its feature's largest. */
function sortEntries(entries, order) {
  if (order === "sensor") return entries.toSorted((a, b) => a.sensor.localeCompare(b.sensor, "en", { numeric: true }));
  const createComparator = (field) => {
    const largest = new Map();
    for (const entry of entries)
      largest.set(entry.feature, Math.max(largest.get(entry.feature) ?? 0, Math.abs(entry[field])));
    const getSize = (entry) =>
      Math.abs(entry[field]) / ((field.endsWith("difference") && largest.get(entry.feature)) || 1);
    return (a, b) => getSize(b) - getSize(a);
  };
  return entries.toSorted(createComparator("summed_difference")).sort(createComparator(order));
}

/** Format the first and last days on which a series was under alert. */
function formatDates({ group, sensor, feature }, incidents, site) {
  const times = incidents
    .filter((item) => item.kind === "anomaly" && item.all_groups.includes(group) && item.all_features.includes(feature))
    .flatMap((incident) => listIntervals(incident, "sensors", sensor, site).flat());
  if (!times.length) return "";
  const [first, last] = [Math.min(...times), Math.max(...times)].map(formatDate);
  return first === last ? h("time", first) : [h("time", first), " to ", h("time", last)];
}
