// Matching of names against the search query.

const MIN_ID_PREFIX_LENGTH = 6; // A shorter query, such as a room number, would match ids by chance.
const SEPARATORS = "[^\\p{L}\\p{N}]*";
let query = "";
let testName = () => true;

/**
 * Compile the query. Case, separators and leading zeros are ignored, so "room 8" matches "Room-08".
 * A number matches only whole numbers if that finds one of `siteNames`; otherwise it also matches as a substring.
 */
export function setSearchQuery(text, siteNames) {
  query = text.trim().toLowerCase();
  const tokens = query.match(/\d+|[^\d\P{N}]+|[\p{L}\p{M}]+/gu) ?? [];
  const toPattern = (token) => (/\d/.test(token) ? `(?<!\\d)0*${token.replace(/^0+(?=\d)/, "")}(?!\\d)` : token);
  const pattern = new RegExp(tokens.map(toPattern).join(SEPARATORS), "iu");
  const matchesTokens = (name) => tokens.length > 0 && pattern.test(name);
  const hasTokenMatch = tokens.length > 0 && siteNames.some(matchesTokens);
  testName = (name) => matchesTokens(name) || (!hasTokenMatch && name.toLowerCase().includes(query));
}

export const isSearching = () => query !== "";
export const matchesSearch = (...names) => !query || names.flat().some(testName);
export const matchesIncidentId = (id) => query.length >= MIN_ID_PREFIX_LENGTH && id.startsWith(query);
