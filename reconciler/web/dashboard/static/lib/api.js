// Every URL is relative, so the page works under any proxy's path.

import { queryString } from "./route.js";

const TOKEN_KEY = "gang-reconciler.token";
const TIMEOUT_SECONDS = 15;

export class ApiError extends Error {
  /** `status` is 0 if there was no answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem(TOKEN_KEY),
  set: (value) => sessionStorage.setItem(TOKEN_KEY, value),
  forget: () => sessionStorage.removeItem(TOKEN_KEY),
};

/** A client whose requests all end when the signal fires. */
export function client(signal) {
  return {
    own: (path, query) => get(["reconciler", ...path], query, signal),
    partition: (path) => get(["partition", "default", ...path], {}, signal, vcoreToCpu),
  };
}

async function get(path, query = {}, signal, reviver) {
  const url = `ws/v1/${path.map(encodeURIComponent).join("/")}${queryString(query)}`;
  // The API server's proxy would take an Authorization header for itself.
  const headers = token.get() ? { "X-Reconciler-Token": token.get() } : {};
  const deadline = AbortSignal.timeout(TIMEOUT_SECONDS * 1000);
  let response, text;
  try {
    signal = AbortSignal.any([signal, deadline]);
    response = await fetch(url, { headers, signal, cache: "no-store" });
    text = await response.text();
  } catch {
    const cause = deadline.aborted ? `did not answer in ${TIMEOUT_SECONDS} s` : "cannot be reached";
    throw new ApiError(0, `The scheduler ${cause}`);
  }
  if (!response.headers.get("Content-Type")?.includes("json")) {
    throw new ApiError(response.status, `The answer was HTTP ${response.status}, with no JSON`);
  }
  const body = JSON.parse(text, reviver);
  if (!response.ok) throw new ApiError(response.status, body.message ?? `HTTP ${response.status}`);
  return body;
}

/** For a route that only the leader answers. */
export function unlessNoLeader(error) {
  if (error.status !== 503) throw error;
  return null;
}

function vcoreToCpu(_key, value) {
  if (value?.vcore === undefined) return value;
  const { vcore, ...others } = value;
  return { cpu: vcore, ...others };
}
