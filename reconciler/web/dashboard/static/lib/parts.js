// What the pages are built from.

import { h } from "./dom.js";
import { number, percent, quantity, relative, resourceName, words } from "./format.js";
import { setQuery } from "./route.js";

const TONES = {
  Running: "good",
  Waiting: "warn",
  Held: "held",
  Suspended: "held",
  Failed: "bad",
  TimedOut: "bad",
  bound: "good",
  binding: "info",
  placeholder: "info",
  held: "held",
  waiting: "warn",
  rejected: "bad",
  failed: "bad",
};

export const toneOf = (state) => TONES[state] ?? "plain";
export const badge = (text, tone = toneOf(text)) => h("span.badge", { class: tone }, text);
export const stateBadge = (state) => badge(words(state), toneOf(state));
export const muted = (...content) => h("span.muted", content);
export const nothing = () => h("span.muted.nothing", "–");
export const subline = (...content) => h("div.subline", content);

export function heading(title, { above, beside, below } = {}) {
  return h(
    "header.heading",
    above && h("div.trail", above),
    h("div.title", h("h1", title), beside),
    below && h("p.muted", below),
  );
}

export function card(title, ...content) {
  return h("section.card", { "aria-label": title }, h("h2", title), content);
}

export const notice = (tone, ...content) => h("div.notice", { class: tone }, content);
export const empty = (title, ...advice) => h("div.empty", h("strong", title), h("p", advice));

/** Pairs of a name and a value. Those with no value are left out. */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** Labels, tags or settings. */
export function keyValues(map) {
  const keys = Object.keys(map).sort();
  return h(
    "dl.pairs",
    keys.map((key) => h("div", { key }, h("dt", key), h("dd", map[key]))),
  );
}

/** A column is `[title, cell(row), className]`. On a narrow screen, a long row becomes a block. */
export function table(columns, rows, keyOf) {
  const head = columns.map(([title, , style]) => h("th", { scope: "col", class: style }, title));
  const body = rows.map((row) =>
    h(
      "tr",
      { key: keyOf(row) },
      columns.map(([title, cell, style]) =>
        h("td", { class: style, "data-title": title }, cell(row)),
      ),
    ),
  );
  const props = { class: columns.length > 3 && "stacking" };
  return h("div.scroller", h("table", props, h("thead", h("tr", head)), h("tbody", body)));
}

export function moment(time, now) {
  const date = new Date(time * 1000);
  return h(
    "time",
    { datetime: date.toISOString(), title: date.toLocaleString() },
    relative(time, now),
  );
}

/** A bar that ends at `limit`, with a tick at `guaranteed`. The text beside it gives the numbers. */
export function bar({ used = 0, reserved = 0, guaranteed = 0, limit, tone = "info" }) {
  const share = (amount) => `${Math.min(100, (100 * amount) / (limit || amount))}%`;
  return h(
    "div.meter",
    { class: tone, "aria-hidden": "true" },
    used > 0 && h("span.used", { style: `width: ${share(used)}` }),
    reserved > 0 && h("span.reserved", { style: `width: ${share(reserved)}` }),
    guaranteed > 0 && h("span.tick", { style: `left: ${share(guaranteed)}` }),
  );
}

export function gauge(resource, { used = 0, reserved = 0, limit = 0 }) {
  const show = (amount) => quantity(resource, amount);
  return h(
    "div.tile",
    { key: resource },
    h("div.label", resourceName(resource)),
    h("div.figure", percent(used, limit)),
    bar({ used, reserved, limit }),
    subline(
      `${show(used)} of ${show(limit)}`,
      reserved > 0 && h("div.held.toned", `${show(reserved)} reserved`),
    ),
  );
}

export function legend(...entries) {
  return h(
    "ul.legend",
    entries.map(([look, text]) => h("li", h("span", { class: look }), text)),
  );
}

export function searchBox(label, query) {
  return h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: query.search ?? "",
    oninput: (event) => setQuery({ search: event.target.value, offset: "" }, { typing: true }),
  });
}

/** A filter kept in the query. An option is `[value, text]`; the first is the default. */
export function choice(label, name, query, options) {
  const value = query[name] ?? options[0][0];
  // A link may name what no longer exists. It still filters, so it has to show.
  const all = options.some(([each]) => each === value) ? options : [...options, [value, value]];
  const onchange = (event) => setQuery({ [name]: event.target.value, offset: "" });
  return h(
    "select",
    { "aria-label": label, value, onchange },
    all.map(([each, text]) => h("option", { key: each, value: each }, text)),
  );
}

/** A choice from a Map of `value => [text, ...meaning]`, whose default is "". */
export function choiceAmong(label, name, query, meanings) {
  const options = [...meanings].map(([value, [text]]) => [value, text]);
  return choice(label, name, query, options);
}

export const chosen = (meanings, value) => (meanings.get(value) ?? meanings.get("")).slice(1);

export function resourceSwitch(resources, current) {
  const tab = (resource) => {
    const pressed = String(resource === current);
    const onclick = () => setQuery({ resource, offset: "" });
    return h("button", { key: resource, "aria-pressed": pressed, onclick }, resourceName(resource));
  };
  return h("div.switch", { role: "group", "aria-label": "Resource" }, resources.map(tab));
}

export const offsetOf = (query) => Math.max(0, Number.parseInt(query.offset, 10) || 0);

export function pager(query, size, total) {
  const offset = offsetOf(query);
  if (offset === 0 && total <= size) return null;
  const last = Math.max(0, Math.ceil(total / size) - 1) * size;
  // A button that is really disabled would drop the keyboard's focus on the last page.
  const step = (text, to, possible) => {
    const onclick = ({ target }) => {
      if (!possible) return;
      setQuery({ offset: to });
      const list = target.closest(".card");
      list.querySelector(".scroller")?.scrollTo(0, 0);
      list.scrollIntoView();
    };
    return h("button", { "aria-disabled": String(!possible), onclick }, text);
  };
  const range = `${number(offset + 1)}–${number(Math.min(offset + size, total))} of ${number(total)}`;
  return h(
    "div.pager",
    muted(offset < total ? range : `Past the last of ${number(total)}`),
    step("Previous", Math.min(last, Math.max(0, offset - size)), offset > 0),
    step("Next", offset + size, offset + size < total),
  );
}
