import { h } from "../lib/dom.js";
import { amounts, count, number, words } from "../lib/format.js";
import { jobHref, link, queueLink } from "../lib/links.js";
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
  subline,
  table,
} from "../lib/parts.js";
import { flatten } from "./queue-tree.js";

const PAGE_SIZE = 50;
const FILTERS = ["search", "state", "queue", "namespace", "gang"];
const STATES = [
  ["", "Any state"],
  ["active", "Not ended"],
  ["pending", "With waiting pods"],
  ..."Waiting Held Suspended Running Completed Failed TimedOut Cancelled"
    .split(" ")
    .map((each) => [each, words(each)]),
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

export const title = () => "Jobs";

export async function load(api, query) {
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]?.trim()]));
  const page = { sort: query.sort, offset: offsetOf(query), limit: PAGE_SIZE };
  const [found, root] = await Promise.all([
    api.own(["jobs", "search"], { ...filters, ...page }).catch(refusedFilter),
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
      ? empty("No job matches", refusal, link("#/jobs", "Clear the filters"))
      : empty("No jobs yet", "A job appears here once its pods name this scheduler.");
  return [
    heading("Jobs"),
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
        h("span.muted.end", count(total, "job")),
      ),
      total ? jobTable(items, overview.now) : none,
      pager(query, PAGE_SIZE, total),
    ),
  ];
}

export function jobTable(jobs, now) {
  const columns = [
    ["Job", name],
    ["State", (job) => state(job, now)],
    ["Queue and user", (job) => [queueOf(job) || nothing(), subline(job.user)]],
    ["Pods", pods, "unbroken"],
    ["Size", (job) => amounts(job.size) || nothing()],
    ["Submitted", (job) => moment(job.submitted, now), "unbroken"],
    ["Why it waits or ended", reason, "reason"],
  ];
  return table(columns, jobs, jobHref);
}

/** What no queue has taken is in none. */
export const queueOf = (job) => job.reason !== "ApplicationRejected" && queueLink(job.queue);

function name(job) {
  const notes = [job.namespace, job.kind !== "Application" && job.kind, job.gang && "gang"];
  return [
    h("a.name", { href: jobHref(job) }, job.name),
    subline(notes.filter(Boolean).join(" · ")),
    job.ref !== job.name && subline(h("code", job.ref)),
  ];
}

function state({ state, requeue }, now) {
  const often = requeue?.count > 1 && `${number(requeue.count)} times, last `;
  return [
    stateBadge(state),
    requeue && subline(`${words(requeue.reason)} `, often, moment(requeue.at, now)),
  ];
}

function pods({ pods: { bound, pending, placeholders, rejected, terminating, absent } }) {
  if (!bound && !pending && !placeholders) return nothing();
  return [
    bound > terminating && h("div", `${number(bound - terminating)} bound`),
    terminating > 0 && h("div", muted(`${number(terminating)} terminating`)),
    pending > rejected && h("div.warn.toned", `${number(pending - rejected)} waiting`),
    rejected > 0 && h("div.bad.toned", `${number(rejected)} rejected`),
    absent > 0 && h("div", muted(`${number(absent)} not made yet`)),
    placeholders > 0 && h("div", muted(count(placeholders, "placeholder"))),
  ];
}

function reason(job) {
  const taken = job.state !== "Running" && !job.finished && job.requeue?.message;
  const clamped = (text) => text && h("div.subline.clamped", { title: text }, text);
  if (!job.reason) return clamped(taken) || nothing();
  return [link(jobHref(job), words(job.reason)), clamped(job.message), clamped(taken)];
}
