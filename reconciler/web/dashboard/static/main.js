// Follows the hash, loads the page's data again and again, and draws what it has.

import { banners, failure, freshness, sections, tokenForm } from "./frame.js";
import { client, token } from "./lib/api.js";
import { h, render } from "./lib/dom.js";
import { currentRoute } from "./lib/route.js";
import { pageAt } from "./pages/index.js";

const REFRESH_MS = 3000;
const TYPING_MS = 150;

const main = document.getElementById("page");
const scrollByVisit = new Map();
const focusByVisit = new Map();
const state = { route: null, data: null, overview: null, loaded: null, error: null, paused: false };
let shown, visit, scrollBackTo, focusBackOn, timer, loading;

const actions = {
  togglePause() {
    state.paused = !state.paused;
    if (!state.paused) load();
    draw();
  },
  useToken(value) {
    token.set(value);
    load();
  },
  forgetToken() {
    token.forget();
    location.reload();
  },
};

/** `kubectl gang dashboard` opens the page with a token, which is not to stay in the address. */
function takeToken() {
  const given = location.hash.match(/^#token=([\w.-]+)$/);
  if (!given) return;
  token.set(given[1]);
  history.replaceState(null, "", "#/");
}

function follow() {
  takeToken();
  const route = currentRoute();
  // Each history entry gets a mark, under which its scroll position and focus are kept.
  if (!history.state) history.replaceState(Math.random(), "");
  const moved = route.path !== state.route?.path;
  if (moved && state.route) main.focus({ preventScroll: true });
  if (history.state !== visit) {
    scrollBackTo = scrollByVisit.get(history.state) ?? (moved ? 0 : null);
    focusBackOn = moved && focusByVisit.get(history.state);
  }
  visit = history.state;
  state.route = route;
  if (moved) {
    shown = pageAt(route.path);
    Object.assign(state, { data: null, error: null });
    render(main);
    show();
  } else {
    loading.abort();
    clearTimeout(timer);
    timer = setTimeout(show, TYPING_MS);
  }
}

function show() {
  draw();
  load();
}

async function load() {
  clearTimeout(timer);
  loading?.abort();
  const { signal } = (loading = new AbortController());
  const api = client(signal);
  const [overview, data] = await Promise.allSettled([
    api.own(["overview"]),
    shown.page.load(api, state.route.query, ...shown.names),
  ]);
  if (signal.aborted) return;

  state.error = overview.reason ?? data.reason ?? null;
  state.overview = overview.value ?? state.overview;
  // One page can be refused to a user who is signed in. The overview is for all of them.
  state.signedOut = state.error?.status === 401 || overview.reason?.status === 403;
  if (state.error?.status === 403) state.data = null;
  if (!state.error) Object.assign(state, { data: data.value, loaded: new Date() });
  if (needsToken()) state.data = state.overview = null;
  else timer = setTimeout(refresh, REFRESH_MS);
  draw();
  if (state.data && scrollBackTo !== null) {
    scrollTo(0, scrollBackTo);
    scrollBackTo = null;
  }
  if (state.data && focusBackOn) {
    // Unless the user has gone on meanwhile.
    const { href, index } = focusBackOn;
    if (document.activeElement === main) linksTo(href)[index]?.focus({ preventScroll: true });
    focusBackOn = null;
  }
  if (state.data) scrollByVisit.set(visit, scrollY);
  if (needsToken()) main.querySelector("input").select();
}

function linksTo(href) {
  return [...main.querySelectorAll("a")].filter((each) => each.href === href);
}

/** Back returns the focus to the link by which a page was left. */
function noteFocus({ target }) {
  const link = target.closest("a[href]");
  if (link) focusByVisit.set(visit, { href: link.href, index: linksTo(link.href).indexOf(link) });
}

function refresh() {
  if (!state.paused && !document.hidden && !needsToken()) load();
}

function needsToken() {
  return Boolean(state.signedOut && state.error);
}

function draw() {
  const title =
    (state.data && shown.page.titleOf?.(state.data)) ?? shown.page.title(...shown.names);
  document.title = `${title} · gang-reconciler`;
  render(document.getElementById("sections"), sections(shown.section));
  render(document.getElementById("freshness"), freshness(state, actions));
  render(document.getElementById("banners"), banners(state, shown.section));
  main.classList.toggle("stale", Boolean(state.data && state.error));
  render(main, content());
}

function content() {
  const { data, error, overview, route } = state;
  if (needsToken()) return tokenForm(error, actions);
  if (data) return shown.page.view(data, { query: route.query, overview, redraw: draw });
  return error ? failure(error, shown.section) : h("p.loading", "Loading…");
}

history.scrollRestoration = "manual";
addEventListener("scroll", () => state.data && scrollByVisit.set(visit, scrollY));
addEventListener("hashchange", follow);
main.addEventListener("click", noteFocus);
// What sticks to the top of the window has to stay below the banners, which do too.
new ResizeObserver(([{ target }]) =>
  main.style.setProperty("--banners-height", `${target.offsetHeight}px`),
).observe(document.getElementById("banners"));
document.addEventListener("visibilitychange", refresh);
document.getElementById("skip").addEventListener("click", () => main.focus());
addEventListener("keydown", (event) => {
  const search = main.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input")) {
    event.preventDefault();
    search.select();
  }
});
follow();
