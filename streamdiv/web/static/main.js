// Entry point: routes the URL hash to a view, loads its data, and refreshes it periodically.

import { ApiError, getJson, isLive } from "./api.js";
import { drawCharts } from "./charts/container.js";
import { loadPlotly } from "./charts/plotly.js";
import { h, patchChildren } from "./dom.js";
import { setTimeZone } from "./format.js";
import { parseRoute } from "./links.js";
import { setSearchQuery } from "./search.js";
import { clearViewState, saveState, state, updateState, viewState } from "./state.js";
import * as distributions from "./views/distributions.js";
import { renderHeader } from "./views/header.js";
import * as health from "./views/health.js";
import * as incident from "./views/incident.js";
import * as overview from "./views/overview.js";
import { renderSearchResults } from "./views/search-results.js";
import * as sensor from "./views/sensor.js";

const REFRESH_INTERVAL_MS = 2000;
const UNRESPONSIVE_TIMEOUT_MS = 4000; // A refresh that takes longer shows a notice, and keeps waiting.
const VIEWS = new Map(Object.entries({ incident, sensor, group: sensor, distributions, health }));
const DETAIL_VIEWS = [incident, sensor]; // The search does not filter these, and their URL determines the site.
const main = document.querySelector("main");
let current = {}; // The displayed view and its data.
let latestRequestId = 0;
let refreshTimer;

async function refreshPage() {
  clearTimeout(refreshTimer);
  const requestId = ++latestRequestId;
  const route = location.hash;
  const showIfLatest = (next) => requestId === latestRequestId && showPage(route, next);
  // Stale data is still useful, but only under its own URL.
  const getUnreachablePage = () => ({ ...current, ...(route !== current.route && { page: null }), unreachable: true });
  const timeout = isLive && setTimeout(() => showIfLatest(getUnreachablePage()), UNRESPONSIVE_TIMEOUT_MS);
  const next = await loadPage(route).catch((error) => {
    if (error instanceof ApiError) return { ...current, page: null, errorMessage: error.message, unreachable: false };
    if (!isLive) throw error;
    return getUnreachablePage();
  });
  clearTimeout(timeout);
  if (isLive && requestId === latestRequestId)
    refreshTimer = setTimeout(() => document.hidden || refreshPage(), REFRESH_INTERVAL_MS);
  showIfLatest(next);
}

async function loadPage(route) {
  const [name, ...parameters] = parseRoute(route);
  const page = VIEWS.get(name) ?? overview;
  if (page === distributions) loadPlotly(); // Compile Plotly in parallel with the requests.
  // A new view starts from the data of the last refresh, which saves two round trips on a large site.
  const recent = route !== current.route && !current.unreachable ? current : {};
  const [status, incidents] = await Promise.all([
    recent.status ?? getJson("status"),
    recent.incidents ?? getJson("incidents"),
  ]);
  const siteName = (await page.findSiteName?.(parameters, incidents)) ?? state.site ?? incidents[0]?.site;
  const site = status.sites.find((item) => item.site === siteName) ?? status.sites[0];
  const sensors = site && (site === recent.site ? recent.sensors : await getJson("sensors", { site: site.site }));
  const tab = page === health || page === distributions ? name : "";
  const context = { page, tab, parameters, status, incidents, site, sensors };
  return { ...context, ...(await page.loadData?.(context)) };
}

function showPage(route, next) {
  const hasNavigated = current.route !== route;
  if (hasNavigated) saveScrollPosition();
  if (current.unreachable && !next.unreachable) viewState.failure = null;
  const isFirstView = current.route === undefined;
  current = { ...next, route };
  state.site = current.site?.site ?? state.site;
  renderPage();
  if (!hasNavigated) return;
  // A history entry has a state only if it was shown before, that is, after Back, Forward or a reload.
  scrollTo(0, history.state ? (state[`scroll ${route}`] ?? 0) : 0);
  history.replaceState({ isVisited: true }, "");
  if (!isFirstView && !document.activeElement.matches("input")) main.focus({ preventScroll: true });
}

function saveScrollPosition() {
  if (current.page) state[`scroll ${current.route}`] = scrollY;
}

function renderPage() {
  const { page, status, site, sensors, incidents = [], errorMessage, unreachable } = current;
  const openCount = isLive && incidents.filter((item) => item.open).length;
  const title = [page?.getTitle(current) ?? (unreachable ? "Unreachable" : "Not found"), status?.recording?.name];
  document.title = `${openCount ? `(${openCount}) ` : ""}${title.filter(Boolean).join(" · ")} · streamdiv`;
  document.documentElement.dataset.theme = state.theme;
  setTimeZone(state.zone === "site" ? (site?.timezone ?? "UTC") : state.zone);
  const siteNames = sensors?.groups.flatMap((group) => [group.name, ...group.sensors.map(([name]) => name)]);
  setSearchQuery(state.search, siteNames ?? []);
  patchChildren(document.querySelector("header"), renderHeader(current));
  patchChildren(
    main,
    unreachable &&
      h(
        "p.notice.sticky",
        { key: "unreachable", role: "alert" },
        `The daemon is not responding. ${page ? "The data may be out of date" : "This view cannot be loaded"}; `,
        "the page keeps retrying.",
      ),
    errorMessage &&
      !unreachable &&
      h(
        "div.lead",
        h("h1", "Nothing to show"),
        h("p", errorMessage),
        h("p", h("a", { href: "#/" }, "Go to the overview")),
      ),
    page && site && !DETAIL_VIEWS.includes(page) && renderSearchResults(site, sensors),
    page && h("div.view", { key: `view ${current.route}` }, page.renderView(current)),
  );
  drawCharts();
}

addEventListener("statechange", ({ detail: { changes, reload } }) => {
  if ((DETAIL_VIEWS.includes(current.page) || current.errorMessage) && (changes.search || changes.site))
    location.hash = "#/";
  else if (reload) refreshPage();
  if (!changes.site) renderPage(); // The loaded data belongs to the previous site.
});
addEventListener("keydown", (event) => {
  if (event.key === "/" && !event.target.matches("input:not([type=range])")) {
    event.preventDefault();
    document.querySelector("[type=search]").select();
  } else if (event.key === "Escape" && state.search) updateState({ search: "" });
});
addEventListener("hashchange", () => {
  clearViewState();
  refreshPage();
});
addEventListener("pagehide", () => {
  saveScrollPosition();
  saveState();
});
addEventListener("resize", drawCharts);
document.addEventListener("visibilitychange", () => document.hidden || refreshPage());
history.scrollRestoration = "manual"; // The browser would restore the position before the view is rendered.
document.documentElement.dataset.theme = state.theme;
refreshPage();
