// The operator's corrections: accepting or dismissing an incident, resetting a sensor, and the list of those made.

import { h } from "../dom.js";
import { formatList, formatTime } from "../format.js";
import { getIncidentUrl, renderSensorLink } from "../links.js";
import { renderCard, renderNote, renderPagedTable } from "../widgets.js";
import { renderActionButton } from "./actions.js";

const KIND_LABELS = { accept: "Accepted", dismiss: "Dismissed as a false alarm", reset: "Reset" };

const findDismissal = (corrections, { id }) =>
  corrections.find(({ kind, incident }) => kind === "dismiss" && incident === id);

const renderUndoButton = ({ id }) => renderActionButton("Undo", "DELETE", `corrections/${encodeURIComponent(id)}`);

/** Render the latest correction of `incident`, if any, with a button to undo it. */
export function renderIncidentCorrection(corrections, { id }) {
  const latest = corrections.find(({ incident }) => incident === id);
  return latest && [KIND_LABELS[latest.kind], latest.undoable && renderUndoButton(latest)];
}

/** Return the corrections that apply to `incident`, as actions for `renderActions`. */
export function listIncidentActions(incident, corrections) {
  const { id, open, kind, sensors, features, degradation } = incident;
  if (degradation) return []; // It is about the daemon, and resolves when its cause ends.
  const removed = [features.map(({ name }) => name), sensors]
    .map((names) => formatList(names))
    .filter(Boolean)
    .join(" of ");
  const accept =
    kind === "silence"
      ? {
          label: "Accept as removed",
          question: `Close this incident, and remove ${removed} from monitoring until readings return?`,
        }
      : { label: "Accept as normal", question: "Close this incident, and learn its readings as normal?" };
  const dismiss = {
    label: "Dismiss",
    question: "Was this a false alarm? Similar events will not alert again, but stronger ones will.",
    answer: "Yes, dismiss",
    route: `incidents/${id}/dismiss`,
  };
  return [
    open && { ...accept, answer: "Yes, accept", route: `incidents/${id}/accept` },
    kind === "anomaly" && !findDismissal(corrections, incident) && dismiss,
  ].filter(Boolean);
}

export const createResetAction = (site, group, sensor) => ({
  label: "Reset sensor",
  question: "Was this sensor replaced or recalibrated? It will be learned again. You can undo this in Health.",
  answer: "Yes, reset",
  route: "resets",
  body: { site, group, sensor },
});

export function renderCorrectionsCard(corrections) {
  const renderCells = (correction) => {
    const { kind, time, site, incident, group, sensor, undoable } = correction;
    return [
      KIND_LABELS[kind],
      incident
        ? h("a", { href: getIncidentUrl(incident) }, `incident ${incident}`)
        : renderSensorLink(site, group, sensor),
      formatTime(time),
      undoable && renderUndoButton(correction),
    ];
  };
  return renderCard(
    "Corrections",
    null,
    corrections.length
      ? renderPagedTable("corrections", ["Correction", "What", "When", ""], corrections, renderCells)
      : renderNote("No incident was accepted or dismissed, and no sensor was reset."),
  );
}
