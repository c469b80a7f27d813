import { h } from "../lib/dom.js";
import { amounts, count, number, words } from "../lib/format.js";
import { applicationHref, link, queueLink } from "../lib/links.js";
import {
  choice,
  empty,
  heading,
  moment,
  muted,
  nothing,
  offsetOf,
  pager,
  searchBox,
  stateBadge,
  stateName,
  subline,
  table,
} from "../lib/parts.js";
import { flatten } from "./queue-tree.js";

const PAGE_SIZE = 50;
const FILTERS = ["search", "state", "queue", "namespace", "gang"];
const STATES = [
  ["", "Any state"],
  ["active", "Not ended"],
  ["waiting", "With waiting pods"],
  ..."Accepted Running Completing Completed Failed Rejected Cancelled Suspended"
    .split(" ")
    .map((each) => [each, stateName(each)]),
];
const KINDS = [
  ["", "Gangs and others"],
  ["true", "Gangs only"],
  ["false", "No gangs"],
];
const SORTS = [
  ["", "Newest first"],
  ["use", "Largest first"],
];

export const title = () => "Applications";

export async function load(api, query) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]?.trim()]));
  const page = { sort: query.sort, offset: offsetOf(query), limit: PAGE_SIZE };
  const [found, root] = await Promise.all([
    api.own(["applications"], { ...filters, ...page }).catch(refusedFilter),
    api.partition(["queues"]),
  ]);
  const filtered = Object.values(filters).some(Boolean);
  return { ...found, filtered, queues: flatten(root).map((queue) => queue.path) };
}

/** An address can hold a filter that the controls do not offer. They have to stay, to change it. */
function refusedFilter(error) {
  if (error.status !== 400) throw error;
  return { items: [], total: 0, namespaces: [], refusal: `The filter ${error.message}. ` };
}

export function view({ items, total, namespaces, queues, filtered, refusal }, { query, overview }) {
  const anyOr = (any, names) => [["", any], ...names.map((name) => [name, name])];
  const none =
    filtered || refusal
      ? empty("No application matches", refusal, link("#/applications", "Clear the filters"))
      : empty(
          "No applications yet",
          "A pod appears here once its schedulerName names this scheduler.",
        );
  return [
    heading("Applications"),
    h(
      "section.card",
      h(
        "div.toolbar",
        searchBox("Search name, queue or user", query),
        choice("State", "state", query, STATES),
        choice("Queue", "queue", query, anyOr("Any queue", queues)),
        choice("Namespace", "namespace", query, anyOr("Any namespace", namespaces)),
        choice("Kind", "gang", query, KINDS),
        choice("Order", "sort", query, SORTS),
        h("span.muted.end", count(total, "application")),
      ),
      total ? applicationTable(items, overview.now) : none,
      pager(query, PAGE_SIZE, total),
    ),
  ];
}

export function applicationTable(applications, now) {
  const columns = [
    ["Application", name],
    ["State", (app) => stateBadge(app.state)],
    [
      "Queue and user",
      (app) => [app.state === "Rejected" ? nothing() : queueLink(app.queue), subline(app.user)],
    ],
    ["Pods", pods, "unbroken"],
    ["In use", (app) => amounts(app.used) || nothing()],
    ["Submitted", (app) => moment(app.submitted, now), "unbroken"],
    ["Why it waits or ended", reason, "reason"],
  ];
  return table(columns, applications, applicationHref);
}

function name(app) {
  return [
    h("a.name", { href: applicationHref(app) }, app.name),
    subline(
      [app.namespace, app.kind !== "Application" && app.kind, app.gang && "gang"]
        .filter(Boolean)
        .join(" · "),
    ),
  ];
}

function pods({ pods: { bound, pending, placeholders, rejected, terminating } }) {
  if (!bound && !pending && !placeholders) return nothing();
  return [
    bound > terminating && h("div", `${number(bound - terminating)} bound`),
    terminating > 0 && h("div", muted(`${number(terminating)} terminating`)),
    placeholders > 0 && h("div", muted(count(placeholders, "placeholder"))),
    pending > rejected && h("div.warn.toned", `${number(pending - rejected)} waiting`),
    rejected > 0 && h("div.bad.toned", `${number(rejected)} rejected`),
  ];
}

function reason(app) {
  if (!app.reason) return nothing();
  return [
    link(applicationHref(app), words(app.reason)),
    h("div.subline.clamped", { title: app.message }, app.message),
  ];
}
