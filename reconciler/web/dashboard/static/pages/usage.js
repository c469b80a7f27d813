// What each team has used, day by day. All rows share one scale, so that they can be compared.

import { unlessNoLeader } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { byName, count, hours, percent, resourceName, resourcesIn } from "../lib/format.js";
import { queueLink } from "../lib/links.js";
import {
  choice,
  choiceAmong,
  chosen,
  empty,
  heading,
  keyValues,
  muted,
  notice,
  offsetOf,
  pager,
  resourceSwitch,
  subline,
} from "../lib/parts.js";
import { flatten } from "./queue-tree.js";

const DAY = 86400;
const PAGE_SIZE = 25;
const FRESH_SECONDS = 30; // the reply can be large, and changes slowly
const SPANS = [14, 7, 30, 90];
const MOST_DAYS_WITH_FIGURES = 14;
const MOST_DATES = 15;
const DATES_ON_A_PHONE = 4;
const asQueue = (path, existing) => (existing.has(path) ? queueLink(path) : path);
const GROUPS = new Map([
  ["", ["By team", (row) => row.queue.split(".", 2).join("."), asQueue]],
  ["queue", ["By queue", (row) => row.queue, asQueue]],
  ["user", ["By user", (row) => row.user, (user) => user]],
  ["model", ["By model", (row) => row.model ?? "", (model) => model || muted("No model")]],
]);

const dayOf = (time) => new Date(time * 1000).toISOString().slice(0, 10);
const sum = (values) => values.reduce((total, each) => total + each, 0);
let last;

export const title = () => "Usage";

export async function load(api, query) {
  const [{ now }, root] = await Promise.all([api.own(["overview"]), api.partition(["queues"])]);
  const span = SPANS.find((each) => each === Number(query.days)) ?? SPANS[0];
  const days = Array.from({ length: span }, (_, index) => dayOf(now - (span - 1 - index) * DAY));
  if (last?.days[0] !== days[0] || !(now < last.usage?.now + FRESH_SECONDS)) {
    last = { days, usage: await api.own(["usage"], { since: days[0] }).catch(unlessNoLeader) };
  }
  return { ...last, queues: new Set(flatten(root).map((queue) => queue.path)) };
}

export function view({ usage, days, queues }, { query }) {
  const totals = totalsOf(usage?.items ?? []);
  const used = resourcesIn(totals).filter((each) => each !== "pods");
  const accelerators = used.filter((each) => usage.accelerators.includes(each));
  const resource = query.resource ?? accelerators.sort((a, b) => totals[b] - totals[a])[0] ?? "cpu";
  return [
    heading("Usage", { below: "What pods asked for, times how long they ran. Days are in UTC." }),
    usage?.problem && notice("warn", h("strong", "The accounts may have a gap. "), usage.problem),
    h(
      "section.card",
      h(
        "div.toolbar",
        resourceSwitch(used, resource),
        choiceAmong("Group", "by", query, GROUPS),
        choice(
          "Span",
          "days",
          query,
          SPANS.map((each) => [`${each}`, `Last ${count(each, "day")}`]),
        ),
      ),
      usage
        ? chart(usage, days, queues, resource, query)
        : empty("No leader answered", "Usage is back as soon as one leads."),
    ),
  ];
}

function totalsOf(rows) {
  const totals = {};
  for (const [name, seconds] of rows.flatMap((row) => Object.entries(row.seconds))) {
    totals[name] = (totals[name] ?? 0) + seconds;
  }
  return totals;
}

function chart({ items, keptSince }, days, queues, resource, query) {
  const [keyOf, nameOf] = chosen(GROUPS, query.by);
  const having = items.filter((row) => row.seconds[resource]);
  if (!having.length) {
    return empty(`No use of ${resourceName(resource)} since ${days[0]}`);
  }
  const daily = (rows) => {
    const byDay = Map.groupBy(rows, (row) => row.day);
    return days.map((day) => sum((byDay.get(day) ?? []).map((row) => row.seconds[resource])));
  };
  const all = daily(having);
  const highest = Math.max(...all);
  const groups = [...Map.groupBy(having, keyOf)]
    .map(([key, rows]) => ({ key, values: daily(rows) }))
    .sort((a, b) => sum(b.values) - sum(a.values) || byName(a.key, b.key));
  const peak = groups.reduce((most, { values }) => Math.max(most, ...values), 0);
  const lane = (key, name, values, top, note) =>
    h(
      "section.lane",
      { key, "aria-label": key },
      h("div", h("div.name", name), h("div", hours(resource, sum(values))), subline(note)),
      h("div", bars(days, values, top, resource)),
    );
  const shown = groups.slice(offsetOf(query), offsetOf(query) + PAGE_SIZE);
  return [
    h(
      "div.daily",
      h("div.lane.axis", h("div"), dates(days)),
      lane("In all", "In all", all, highest, `Highest day: ${hours(resource, highest)}`),
      h("p.subline", `Below, a full bar is ${hours(resource, peak)} in a day.`),
      shown.map(({ key, values }) =>
        lane(key, nameOf(key, queues), values, peak, `${percent(sum(values), sum(all))} of all`),
      ),
    ),
    keptSince > days[0] && h("p.muted", `The accounts begin on ${keptSince}.`),
    pager(query, PAGE_SIZE, groups.length),
  ];
}

/** Month and day, above as many of the bars as there is room for. */
function dates(days) {
  const step = Math.ceil(days.length / MOST_DATES);
  const wideStep = step * Math.ceil(days.length / step / DATES_ON_A_PHONE);
  const label = (day, index) =>
    h("span", { class: index % wideStep > 0 && "minor" }, index % step === 0 && day.slice(5));
  return h("div.dates", { class: step === 1 && "each" }, days.map(label));
}

function bars(days, values, top, resource) {
  const texts = values.map((value) => hours(resource, value));
  const bar = (value, index) => {
    const style = `height: ${(100 * value) / top}%`;
    const title = `${days[index]}: ${texts[index]}`;
    return h("span", { role: "img", title }, value > 0 && h("span", { style }));
  };
  const figure = (value, index) => h("span", value > 0 && texts[index].split("\u00a0")[0]);
  const used = days.map((day, index) => [day, texts[index]]).filter((_, index) => values[index]);
  return [
    h("div.days", values.map(bar)),
    days.length <= MOST_DAYS_WITH_FIGURES &&
      h("div.figures", { "aria-hidden": "true" }, values.map(figure)),
    h("details", h("summary", "Day by day"), keyValues(Object.fromEntries(used))),
  ];
}
