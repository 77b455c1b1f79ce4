// The page header: navigation, search, and the site, time zone and theme controls.

import { isLive } from "../api.js";
import { isTouchScreen } from "../charts/zoom.js";
import { h } from "../dom.js";
import { updateState, state, toggleTheme } from "../state.js";
import { renderBadge, renderSelect } from "../widgets.js";

const TABS = [
  ["", "Overview"],
  ["distributions", "Distributions"],
  ["health", "Health"],
];

export function renderHeader({ tab, status, site, unreachable }) {
  const zones = [site?.timezone ?? "UTC", "UTC", Intl.DateTimeFormat().resolvedOptions().timeZone];
  const zoneOptions = [...new Set(zones)].map((zone, i) => [i ? zone : "site", `Times in ${zone}`]);
  const otherTheme = state.theme === "dark" ? "light" : "dark";
  return [
    h("a.brand", { href: "#/" }, "streamdiv"),
    h("span", { role: "status" }, renderConnectionBadge(status, unreachable)),
    h(
      "nav",
      { "aria-label": "Views" },
      TABS.map(([path, name]) => h("a", { href: `#/${path}`, "aria-current": path === tab && "page" }, name)),
    ),
    h(
      "div.controls",
      status?.sites.length > 1 &&
        renderSelect(
          "Site",
          "site",
          status.sites.map((item) => [item.site, `Site: ${item.site}`]),
          site?.site,
          { reload: true },
        ),
      h("input", {
        key: "search",
        type: "search",
        placeholder: isTouchScreen ? "Search" : "Search (press /)",
        "aria-label": "Search groups, sensors and features",
        value: state.search,
        oninput: (event) => updateState({ search: event.target.value }),
      }),
      renderSelect(
        "Time zone",
        "zone",
        zoneOptions,
        zoneOptions.some(([zone]) => zone === state.zone) ? state.zone : "site",
      ),
      h(
        "button",
        {
          key: "theme",
          "aria-label": `Switch to the ${otherTheme} theme`,
          title: `Switch to the ${otherTheme} theme`,
          onclick: toggleTheme,
        },
        "◐",
      ),
    ),
  ];
}

function renderConnectionBadge(status, unreachable) {
  if (!isLive) return renderBadge("neutral", "Report");
  if (unreachable) return renderBadge("alarm", "Daemon unreachable");
  return status && (status.connected ? renderBadge("good", "Live") : renderBadge("alarm", "No broker"));
}
