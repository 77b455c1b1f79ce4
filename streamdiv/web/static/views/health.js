// The Health view: ingest, rejected messages, silent sensors and sink status.

import { getJson, isLive } from "../api.js";
import { h } from "../dom.js";
import {
  formatCount,
  formatDuration,
  parseDuration,
  toMillis,
  formatList,
  formatNumber,
  formatPercent,
  formatScore,
  formatSigned,
  formatTime,
} from "../format.js";
import { renderGroupLink, renderSensorLink } from "../links.js";
import { matchesSearch } from "../search.js";
import {
  renderBadge,
  renderBar,
  renderCard,
  renderColumns,
  renderFacts,
  renderNote,
  renderPagedTable,
  renderTable,
} from "../widgets.js";
import { renderFailure } from "./actions.js";
import { renderCorrectionsCard } from "./corrections.js";
import { renderMuteForm, renderMutesCard } from "./mutes.js";

export const getTitle = () => "Health";

export async function loadData() {
  return { corrections: isLive && (await getJson("corrections")) };
}

/** Render what the detector is waiting for, or return null once it has scores. */
export function renderStartupState(status, site) {
  const renderMessage = (heading, ...text) => h("div.lead", h("h1", heading), h("p", text));
  if (site?.has_scores) return null; // A recording may end while its groups are learning again.
  if (site?.window && site.groups.some((group) => group.progress >= 1)) return null;
  if (!isLive) {
    return site
      ? renderMessage(
          "The recording is too short to score",
          "The detector needs about eight windows of readings to learn what is normal. " +
            "Scan a longer recording, or choose a shorter --window.",
        )
      : renderMessage("No readings were found", "The Health view tells how the files were read.");
  }
  const broker = status.brokers.find((item) => !item.connected);
  if (!site && broker)
    return renderMessage("Waiting for the broker", `Not yet connected to ${broker.address}. `, broker.error);
  if (!site && status.rejected.length) {
    return renderMessage(
      "Waiting for usable readings",
      `${formatCount(status.messages, "message")} arrived, but none contained a reading. `,
      h("a", { href: "#/health" }, "Health shows an example of each cause."),
    );
  }
  if (!site)
    return renderMessage(
      "Waiting for readings",
      `Listening to ${formatList(status.brokers.flatMap((item) => item.topics))}. `,
      "Nothing has been published there yet.",
    );
  if (!site.window)
    return renderMessage(
      "Measuring the reporting intervals",
      `${formatCount(site.readings.accepted, "reading")} so far. `,
      "The window is chosen once the reporting intervals are known.",
    );
  const progress = site.groups.reduce((maximum, group) => Math.max(maximum, group.progress), 0);
  return h(
    "div.lead",
    h("h1", `Learning what is normal: ${formatPercent(progress)}`),
    h(
      "p",
      `${formatCount(site.sensors, "sensor")} in ${formatCount(site.groups.length, "group")}. `,
      site.scoring_begins && `Scoring should begin at ${formatTime(site.scoring_begins)}. `,
      "Silence and valid ranges are already monitored.",
    ),
    renderBar(progress),
  );
}

/** Render a notice for each problem that blocks processing or alert delivery, or degrades detection. */
export function renderNotices({ health, sinks = [], degradations = [] }) {
  const failing = sinks
    .filter((sink) => sink.error)
    .map((sink) => `Alerts are not reaching ${sink.name}: ${sink.error}`);
  const degraded = degradations.map(({ summary }) => summary);
  return [...new Set([...(health?.problems ?? []), ...failing, ...degraded])].map((problem) => h("p.notice", problem));
}

export function renderView({ status, site, sensors, corrections }) {
  const sensorCards = site
    ? [
        renderSilentSensorsCard(site),
        renderOffsetsCard(site, sensors),
        renderClocksCard(site),
        renderUnmatchedCard(status),
      ].filter(Boolean)
    : [];
  return [
    renderStartupState(status, site) ??
      h(
        "div.lead",
        h("h1", "Health"),
        h("p", "What was received, what was excluded, and which sensors cannot be scored."),
      ),
    renderNotices(status),
    renderFailure(),
    isLive && renderColumns("daemon", renderIngestCard(status), renderSinksCard(status)),
    isLive && status.rejected.length > 0 && renderRejectedCard(status),
    site && renderColumns("site", renderReadingsCard(site), renderGroupsCard(site)),
    sensorCards,
    isLive && renderExcludedValuesCard(status),
    isLive && [
      renderMutesCard(status.mutes),
      renderMuteForm({}, site?.features ?? []),
      renderCorrectionsCard(corrections),
    ],
    status.recording?.summary.length > 0 && renderRecordingCard(status.recording),
  ];
}

function renderRecordingCard({ summary, start, end }) {
  // The summary's span is in UTC, so it is replaced by one in the selected zone.
  const span = start && [start, end].map((time) => formatTime(time, { seconds: true })).join(" to ");
  const rows = summary.map(([part, text]) => [part, (part === "Span" && span) || text]);
  return renderCard("How the files were read", null, renderTable(["Part", "As read"], rows));
}

function renderIngestCard({ brokers, messages, last_message, journal, rejected, quarantined }) {
  const renderWarnings = (broker) =>
    [
      broker.error,
      ...broker.warnings,
      broker.dropped > 0 && `It has dropped ${formatCount(broker.dropped, "message")}, for any of its clients.`,
      broker.sessions_lost > 0 &&
        `It lost the session ${formatCount(broker.sessions_lost, "time")}; messages were lost meanwhile.`,
    ]
      .filter(Boolean)
      .map((warning) => h("span.muted", warning));
  return renderCard(
    "Ingest",
    null,
    renderFacts(
      ["Messages", formatNumber(messages)],
      ["Rejected", formatNumber(rejected.reduce((sum, item) => sum + item.count, 0))],
      ["Latest", last_message ? formatTime(last_message, { seconds: true }) : "none yet"],
      ["Lag", formatDuration(journal.lag_seconds * 1000)],
      ["Journal", `${formatPercent(journal.bytes / journal.limit)} full`],
      quarantined > 0 && ["Quarantined", formatNumber(quarantined)],
    ),
    renderTable(
      ["Broker", "Topics", "State"],
      brokers.map((broker) => [
        broker.address,
        h("code", broker.topics.join(", ")),
        [
          broker.connected ? renderBadge("good", "Connected") : renderBadge("alarm", "Not connected"),
          renderWarnings(broker),
        ],
      ]),
    ),
  );
}

function renderSinksCard(status) {
  const renderCells = (sink) => [
    sink.name,
    formatNumber(sink.delivered),
    formatNumber(sink.pending),
    [
      sink.error ? renderBadge("alarm", "Failing") : renderBadge("good", sink.delivered ? "Working" : "Ready"),
      [sink.error, ...sink.warnings, sink.dead_letters > 0 && formatCount(sink.dead_letters, "dead letter")]
        .filter(Boolean)
        .map((text) => h("span.muted", text)),
    ],
  ];
  return renderCard(
    "Sinks",
    null,
    status.sinks.length
      ? renderTable(["Sink", "Delivered", "Pending", "State"], status.sinks.map(renderCells))
      : renderNote("No sink is configured."),
  );
}

function renderRejectedCard(status) {
  const renderCells = (item) => [item.cause, formatNumber(item.count), h("code", item.example)];
  return renderCard(
    "Rejected messages",
    "These contained no usable reading.",
    renderTable(["Cause", "Count", "Latest example"], status.rejected.map(renderCells)),
  );
}

function renderExcludedValuesCard({ left_out: excludedValues }) {
  const rows = Object.entries(excludedValues);
  return (
    rows.length > 0 &&
    renderCard(
      "Excluded values",
      "These are in the messages, but are not scored.",
      renderPagedTable("left out", ["Value", "Why"], rows, (row) => row),
    )
  );
}

const describeClockChange = ({ time, step_seconds: seconds }) =>
  `${formatDuration(seconds * 1000)} ${seconds > 0 ? "forward" : "back"}, ${formatTime(time)}`;

function renderReadingsCard(site) {
  const { accepted, duplicate, late, invalid, shed } = site.readings;
  const outcomes = [
    ["Accepted", accepted, "Passed to the detector. Each sensor's page tells how much was scored"],
    ["Duplicate", duplicate, "The same sensor, time and value again"],
    ["Late", late, "Arrived after their time slot had closed"],
    ["Invalid", invalid, "Not a usable number, or with an excessive clock offset"],
    ["Shed", shed, "Dropped at a capacity limit"],
  ];
  return renderCard(
    "Readings",
    null,
    renderFacts(
      ["Window", site.window ? formatDuration(parseDuration(site.window)) : "not chosen yet"],
      isLive && site.grace && ["Grace period", formatDuration(parseDuration(site.grace))],
      site.watermark && ["Processed up to", formatTime(site.watermark)],
      site.clock_change && ["Clocks stepped", describeClockChange(site.clock_change)],
      ["Features", formatList(site.features, 5) || "none"],
    ),
    renderTable(
      ["Outcome", "Count", "Meaning"],
      outcomes.map(([name, count, meaning]) => [name, formatNumber(count), h("span.muted", meaning)]),
    ),
  );
}

function renderGroupsCard(site) {
  const isScored = (group) => group.state === "scored";
  const renderGroupState = (group) => {
    if (group.state === "warming up")
      return [`warming up, ${formatPercent(group.progress)}`, renderBar(group.progress)];
    if (isScored(group)) return group.score == null ? "" : formatScore(group.score);
    return `${group.state}${group.unscored_since ? ` since ${formatTime(group.unscored_since)}` : ""}`;
  };
  const matchingGroups = site.groups
    .filter((group) => matchesSearch(group.name))
    .sort((a, b) => isScored(a) - isScored(b) || b.score - a.score);
  const [scoredCount, groupCount] = [site.groups.filter(isScored).length, site.groups.length];
  const when = isLive ? "now" : "at the end of the recording";
  const hint = `${formatNumber(scoredCount)} of ${formatNumber(groupCount)} have a score ${when}.`;
  return renderCard(
    "Groups",
    hint,
    renderPagedTable(
      "groups",
      ["Group", "Sensors", "Score"],
      matchingGroups,
      (group) => [renderGroupLink(site.site, group.name), formatNumber(group.sensors), renderGroupState(group)],
      5,
    ),
  );
}

/** Render a card with one table row per entry, or with `emptyText` if there are none. */
function renderSensorCard({ site }, heading, hint, emptyText, entries, headings, renderCells) {
  if (!entries.length) return h("section.card.brief", { key: heading }, h("h2", heading), renderNote(emptyText));
  const matchingEntries = entries.filter((entry) => matchesSearch(entry.sensor, entry.group));
  return renderCard(
    heading,
    hint,
    renderPagedTable(heading, ["Sensor", "Group", ...headings], matchingEntries, (entry) => [
      renderSensorLink(site, entry.group, entry.sensor),
      renderGroupLink(site, entry.group),
      ...renderCells(entry),
    ]),
  );
}

function renderSilentSensorsCard(site) {
  return renderSensorCard(
    site,
    "Silent sensors",
    "They have stopped reporting.",
    "None: every sensor is reporting.",
    site.silent,
    ["Last reading", "Silent for"],
    ({ since }) =>
      since
        ? [formatTime(since), site.watermark ? formatDuration(toMillis(site.watermark) - toMillis(since)) : ""]
        : ["never", ""],
  );
}

function renderOffsetsCard(site, sensors) {
  const hint =
    "These raise no alert: they existed during warm-up, or were accepted as normal. They may need inspection.";
  return renderSensorCard(
    site,
    "Standing differences",
    hint,
    "None: no sensor has a persistent offset from its peers.",
    sensors.standing,
    ["Feature", "Initial offset from peers", "Change accepted as normal"],
    (entry) => [
      entry.feature,
      ...[entry.standing_difference, entry.new_normal_difference].map((value) =>
        value ? formatSigned(value, entry.unit) : "–",
      ),
    ],
  );
}

function renderClocksCard(site) {
  return renderSensorCard(
    site,
    "Bad clocks",
    "Their readings are excluded until the clock is corrected.",
    "None: all clocks agree.",
    site.bad_clocks,
    ["Clock"],
    ({ offset_seconds }) => [`${formatDuration(offset_seconds * 1000)} ${offset_seconds > 0 ? "ahead" : "behind"}`],
  );
}

function renderUnmatchedCard({ unmatched }) {
  const rows = [
    ["Only in the recording", unmatched?.recorded_only],
    ["Only on the broker", unmatched?.live_only],
  ].filter(([, list]) => list?.length);
  return (
    rows.length > 0 &&
    renderCard(
      "Unmatched since the warm start",
      "An alias column in the sensors table joins one name to another.",
      renderTable(
        ["Where", "Sensors"],
        rows.map(([where, list]) => [where, formatList(list, 30)]),
      ),
    )
  );
}
