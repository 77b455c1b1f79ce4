// Data access: requests to the daemon's API or, in a report, its embedded responses.

const REQUEST_TIMEOUT_MS = 30_000;
const embeddedEntries = JSON.parse(document.getElementById("responses")?.textContent ?? "null");
const embeddedResponses = embeddedEntries && new Map(embeddedEntries.map(([key, data]) => [JSON.stringify(key), data]));
const responseCache = new Map();

export const isLive = !embeddedResponses;

/** A 4xx response or a route missing from the report, as opposed to a network or server failure. */
export class ApiError extends Error {}

/**
 * Return the response of `route`. While its ETag is unchanged the same object is returned, so charts skip redrawing.
 * `resource` holds the query values that identify the response, as opposed to its time range; a report uses it as key.
 */
export async function getJson(route, query = {}, resource = query.site == null ? [] : [query.site]) {
  const key = JSON.stringify([route, ...resource]);
  if (embeddedResponses) {
    if (!embeddedResponses.has(key)) throw new ApiError("This report has no data for this URL.");
    if (!responseCache.has(key)) responseCache.set(key, await decompressJson(embeddedResponses.get(key)));
    return responseCache.get(key);
  }
  const parameters = Object.entries(query).filter(([, value]) => value != null);
  const response = await sendRequest(`${route}?${new URLSearchParams(parameters)}`);
  const [etag, text] = [response.headers.get("ETag"), await response.text()];
  if (!etag || responseCache.get(key)?.etag !== etag) responseCache.set(key, { etag, content: JSON.parse(text) });
  return responseCache.get(key).content;
}

export function sendChange(method, route, body) {
  return sendRequest(route, {
    method,
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(body),
  });
}

export function decodeBase64(base64) {
  if (Uint8Array.fromBase64) return Uint8Array.fromBase64(base64);
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}

async function sendRequest(route, options) {
  // The URL is relative, so that a proxy may use any path prefix. It omits credentials, which fetch rejects.
  const url = new URL(`api/${route}`, location.origin + location.pathname);
  const response = await fetch(url, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS), ...options });
  if (response.ok) return response;
  const { error = `HTTP ${response.status}` } = await response.json().catch(() => ({})); // A proxy's error is not JSON.
  throw response.status < 500 ? new ApiError(error) : new Error(error);
}

function decompressJson(base64) {
  return new Response(new Blob([decodeBase64(base64)]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}
