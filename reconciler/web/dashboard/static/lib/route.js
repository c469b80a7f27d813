// The whole state of a view is in the hash, as in #/applications?queue=root.ml, so every view can
// be linked to, under whatever path a proxy serves the page.

export function currentRoute() {
  const [path, ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return {
    path,
    query: Object.fromEntries(new URLSearchParams(query.join("?"))),
  };
}

export function href(segments, query = {}) {
  return `#/${segments.map(encodeURIComponent).join("/")}${queryString(query)}`;
}

export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value);
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

/** Change filters in place, so that Back leaves the page and does not undo each keystroke. */
export function setQuery(changes) {
  const { path, query } = currentRoute();
  const hash = `#/${path}${queryString({ ...query, ...changes })}`;
  history.replaceState(history.state, "", hash);
  dispatchEvent(new HashChangeEvent("hashchange"));
}
