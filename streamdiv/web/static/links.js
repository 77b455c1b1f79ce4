// The URLs of the views.

import { h } from "./dom.js";

const formatUrl = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

export const getIncidentUrl = (id) => formatUrl("incident", id);
export const getGroupUrl = (site, group) => formatUrl("group", site, group);
export const getSensorUrl = (site, group, sensor) => formatUrl("sensor", site, group, sensor);

export const renderGroupLink = (site, group) => h("a", { href: getGroupUrl(site, group) }, group);
export const renderSensorLink = (site, group, sensor) => h("a", { href: getSensorUrl(site, group, sensor) }, sensor);

/** Return the decoded segments of a URL hash: the view's name, then its parameters. */
export function parseRoute(hash) {
  const decodeSegment = (segment) => {
    try {
      return decodeURIComponent(segment);
    } catch {
      return segment; // A malformed escape is kept, and the view reports an unknown name.
    }
  };
  return hash.split("/").slice(1).map(decodeSegment);
}
