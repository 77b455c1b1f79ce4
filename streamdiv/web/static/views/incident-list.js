// The sortable list of incidents.

import { h } from "../dom.js";
import { formatScore, formatTime, toMillis } from "../format.js";
import {
  describeDiagnosis,
  describeReason,
  formatHeadline,
  formatIncidentDuration,
  getEndTime,
} from "../incident-text.js";
import { getIncidentUrl } from "../links.js";
import { state } from "../state.js";
import { paginate, renderBadge, renderCard, renderNote, renderSelect } from "../widgets.js";

const [MIN_ROW_COUNT, MAX_ROW_COUNT] = [6, 12]; // Within these limits, every open incident is visible at first.
const ORDERS = [
  ["newest", "Open, then newest"],
  ["strongest", "Strongest first"],
  ["longest", "Longest first"],
];

export function renderStatusBadge(incident) {
  if (!incident.open) return renderBadge("neutral", describeReason(incident.reason));
  return incident.muted_until ? renderBadge("neutral", "Muted") : renderBadge("alarm", "Open");
}

/** `signalTypes` maps each feature that is not a level to its signal type. */
export function renderIncidentsCard(incidents, site, emptyText, signalTypes) {
  const getSortKey = {
    strongest: (incident) => incident.peak,
    longest: (incident) => getEndTime(incident, site) - toMillis(incident.started),
  }[state.order];
  const openCount = incidents.filter((incident) => incident.open).length;
  const [visibleIncidents, moreButton] = paginate(
    "incidents",
    getSortKey ? incidents.toSorted((a, b) => getSortKey(b) - getSortKey(a)) : incidents,
    Math.max(MIN_ROW_COUNT, Math.min(MAX_ROW_COUNT, openCount)),
  );
  const renderRow = (incident) =>
    h(
      "a.incident",
      { key: incident.id, href: getIncidentUrl(incident.id) },
      renderStatusBadge(incident),
      h("span", h("strong", formatHeadline(incident)), h("span.muted", describeDiagnosis(incident, signalTypes))),
      h(
        "span.timing",
        formatTime(incident.started),
        h(
          "span.muted",
          formatIncidentDuration(incident, site),
          incident.kind === "anomaly" && ` · score ${formatScore(incident.peak)}`,
        ),
      ),
    );
  return renderCard(
    "Incidents",
    null,
    incidents.length > 1 &&
      h("div.corner", { key: "order" }, renderSelect("Order", "order", ORDERS, state.order ?? "newest")),
    visibleIncidents.map(renderRow),
    moreButton,
    !incidents.length && renderNote(emptyText),
  );
}
