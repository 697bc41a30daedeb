// The JSON API, and the addresses of the views.

const API = "/api/v1";
const PAGE = 1000;
// Longer than the server takes to give up on a silent store.
const PATIENCE_MS = 30_000;

export class ApiError extends Error {
  constructor(kind, detail) {
    super(detail);
    this.kind = kind;
  }

  /** Whether nothing can be read just now, as opposed to this one thing. */
  get isOutage() {
    return this.kind === "store-down" || this.kind === "offline";
  }
}

/** A query string; an array repeats its name. */
export function query(parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, value]) => [value ?? []].flat().map((one) => [name, one]));
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

export const apiUrl = (path, parameters) => API + path + query(parameters);

export async function get(path, parameters, signal) {
  let response, body;
  try {
    const patience = AbortSignal.timeout(PATIENCE_MS);
    response = await fetch(apiUrl(path, parameters), { signal: signal ? AbortSignal.any([signal, patience]) : patience });
    body = await response.json();
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new ApiError("offline", response ? `it answered ${response.status}, without JSON` : "it does not answer");
  }
  if (!response.ok) throw new ApiError(body.kind, body.detail);
  return body;
}

/** Every row of a paged table. */
export async function all(path, parameters, signal) {
  const rows = [];
  for (;;) {
    const page = await get(path, { ...parameters, offset: rows.length, limit: PAGE }, signal);
    rows.push(...page.items);
    if (rows.length >= page.total || !page.items.length) return rows;
  }
}

// A view's address is also the path of its data.
export const runPath = (key) => `/runs/${encodeURIComponent(key)}`;
export const peerPath = (key) => `/peer-runs/${encodeURIComponent(key)}`;
export const roundPath = (key, round) => `${runPath(key)}/rounds/${round}`;
export const clientPath = (key, round, client) => `${roundPath(key, round)}/clients/${client}`;
