// The whole state of a view is in the hash, as in #/jobs?queue=root.ml, so every view can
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

let typedIn;

/** Each change of filters is a step for Back, but a run of keystrokes is only one. */
export function setQuery(changes, { typing = false } = {}) {
  const { path, query } = currentRoute();
  const hash = `#/${path}${queryString({ ...query, ...changes })}`;
  if (typing && typedIn === history.state) history.replaceState(history.state, "", hash);
  else history.pushState(Math.random(), "", hash);
  typedIn = typing ? history.state : undefined;
  dispatchEvent(new HashChangeEvent("hashchange"));
}
