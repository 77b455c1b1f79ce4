// Links to the sensors and groups that match the search.

import { h } from "../dom.js";
import { getGroupUrl, getSensorUrl } from "../links.js";
import { isSearching, matchesSearch } from "../search.js";
import { paginate, renderCard } from "../widgets.js";

const INITIAL_RESULT_COUNT = 12;

export function renderSearchResults({ site }, { groups }) {
  if (!isSearching()) return null;
  const listSensors = (group) =>
    group.sensors
      .filter(([name]) => matchesSearch(name, group.name))
      .map(([name]) => ({ name, detail: `in ${group.name}`, href: getSensorUrl(site, group.name, name) }));
  // A sensor without a group is its own group, and one link is enough.
  const isImplicit = ({ name, sensors }) => sensors.length === 1 && sensors[0][0] === name;
  const results = [
    ...groups
      .filter((group) => matchesSearch(group.name) && !isImplicit(group))
      .map(({ name }) => ({ name, detail: "group", href: getGroupUrl(site, name) })),
    ...groups.flatMap(listSensors),
  ];
  const [visibleResults, moreButton] = paginate("search results", results, INITIAL_RESULT_COUNT);
  const renderResult = ({ name, detail, href }) =>
    h("a.result", { key: href, href }, name, " ", h("span.aside", detail));
  return (
    results.length > 0 &&
    renderCard("Sensors and groups", null, h("div.buttons", visibleResults.map(renderResult), moreButton))
  );
}
