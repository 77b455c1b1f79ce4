// Mutes: the controls of an incident, the form that schedules one, the notice on the overview, and the list in Health.

import { h } from "../dom.js";
import { formatDuration, formatTime, getTimeZone, parseDuration, parseLocalTime, toMillis } from "../format.js";
import { getIncidentUrl } from "../links.js";
import { state, viewState } from "../state.js";
import { renderCard, renderNote, renderSelect, renderTable } from "../widgets.js";
import { renderActionButton, renderCancelButton, renderPromptButton, submitChange } from "./actions.js";

const FORM_PROMPT = "Mute…";
const MAX_NOTICES = 3;
const DURATIONS = [
  ["1h", "for 1 hour"],
  ["8h", "for 8 hours"],
  ["1d", "for 1 day"],
  ["7d", "for 1 week"],
];
const REPEAT_INTERVALS = [
  ["", "once"],
  ["1d", "every day"],
  ["7d", "every week"],
];

const isActive = (mute) => !mute.from || toMillis(mute.from) <= Date.now();
const renderUnmuteButton = (mute) => renderActionButton("Unmute", "DELETE", `mutes/${encodeURIComponent(mute.id)}`);

function describeTarget(mute) {
  if (mute.incident) return h("a", { href: getIncidentUrl(mute.incident) }, `incident ${mute.incident}`);
  const fields = ["feature", "sensor", "group", "site"].filter((field) => mute[field] != null);
  return fields.map((field) => `${field} ${mute[field]}`).join(" of ") || "everything";
}

export function renderIncidentMuteControls(incident, mutes) {
  const ownMute = mutes.find((mute) => mute.incident === incident.id && isActive(mute));
  if (ownMute) return [`Muted until ${formatTime(ownMute.until)}`, renderUnmuteButton(ownMute)];
  if (!incident.open) return null;
  if (incident.muted_until)
    return [`Muted until ${formatTime(incident.muted_until)}`, h("a", { href: "#/health" }, "by a wider mute")];
  const duration = state["mute for"] ?? "1h";
  return [
    renderActionButton("Mute", "POST", `incidents/${incident.id}/mute`, { duration }),
    renderSelect("How long to mute", "mute for", DURATIONS, duration),
  ];
}

export const renderMuteFormButton = () => renderPromptButton(FORM_PROMPT);

/** Render the form, if the user opened it. `target` holds the mute's fixed fields; it may add one of `features`. */
export function renderMuteForm(target, features) {
  if (viewState.prompt !== FORM_PROMPT) return null;
  const onsubmit = (event) => {
    event.preventDefault();
    const fields = Object.fromEntries([...new FormData(event.target)].filter(([, value]) => value));
    submitChange("POST", "mutes", {
      ...target,
      ...fields,
      from: fields.from && parseLocalTime(fields.from).toISOString(),
    });
  };
  const renderField = (label, control) => h("label", h("span.muted", label), control);
  const renderOptions = (name, options) =>
    h(
      "select",
      { name },
      options.map(([value, text]) => h("option", { value }, text)),
    );
  return h(
    "form.card",
    { key: "mute form", onsubmit },
    h("h2", "Mute alerts about ", describeTarget(target)),
    h(
      "div.buttons.fields",
      renderField("Feature", renderOptions("feature", [["", "all features"], ...features.map((name) => [name, name])])),
      renderField(`Start (${getTimeZone()}; empty for now)`, h("input", { name: "from", type: "datetime-local" })),
      renderField("Duration, such as 90m, 8h or 2d", h("input", { name: "duration", type: "text", required: "" })),
      renderField("Repeat", renderOptions("every", REPEAT_INTERVALS)),
      h("button.primary", "Add the mute"),
      renderCancelButton(),
    ),
  );
}

function describePeriod(mute) {
  const start = isActive(mute) ? "" : `from ${formatTime(mute.from)} `;
  const repeat = mute.every ? `, repeating every ${formatDuration(parseDuration(mute.every))}` : "";
  return `${start}until ${formatTime(mute.until)}${repeat}`;
}

/** Render a notice for each of `mutes` that is active or, with `includeScheduled`, starts later. */
export function renderMuteNotices(mutes = [], { includeScheduled = false } = {}) {
  const shownMutes = mutes.filter((mute) => includeScheduled || isActive(mute));
  const renderNotice = (mute) =>
    h(
      "p.notice.info.tools",
      { key: `mute ${mute.id}` },
      h("span", "Alerts about ", describeTarget(mute), ` are muted ${describePeriod(mute)}.`),
      renderUnmuteButton(mute),
    );
  return shownMutes.length > MAX_NOTICES
    ? h("p.notice.info", h("a", { href: "#/health" }, `${shownMutes.length} mutes`), " are set.")
    : shownMutes.map(renderNotice);
}

export function renderMutesCard(mutes) {
  const renderCells = (mute) => [describeTarget(mute), describePeriod(mute), renderUnmuteButton(mute)];
  return renderCard(
    "Mutes",
    null,
    mutes.length ? renderTable(["What", "When", ""], mutes.map(renderCells)) : renderNote("No alert is muted."),
    h("div.buttons", { key: "add" }, renderMuteFormButton()),
  );
}
