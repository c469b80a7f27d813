// The jobs that waited or ran in some period, deleted ones too.

import { h } from "../lib/dom.js";
import { count, duration, number, words } from "../lib/format.js";
import { link, queueLink } from "../lib/links.js";
import {
  choice,
  empty,
  heading,
  moment,
  nothing,
  notice,
  offsetOf,
  pager,
  searchBox,
  stateBadge,
  subline,
  table,
} from "../lib/parts.js";
import { flatten } from "./queue-tree.js";
import { byReason, seconds, sizeOf, storyHref, waitedAndRan } from "./story.js";

const PAGE_SIZE = 50;
const FILTERS = ["search", "state", "queue", "namespace", "user"];
const PERIODS = [
  ["", "Last 24 hours"],
  ["7", "Last 7 days"],
  ["30", "Last 30 days"],
  ["all", "All that is kept"],
];
const STATES = "Waiting Held Suspended Running Completed Failed TimedOut Cancelled".split(" ");

export const title = () => "History";

export async function load(api, query) {
  const [{ now }, root] = await Promise.all([api.own(["overview"]), api.partition(["queues"])]);
  const from = now - 86400 * Number(query.days || 1);
  const since = from > 0 && from <= now ? new Date(from * 1000).toISOString() : "";
  const filters = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));
  const page = { since, offset: offsetOf(query), limit: PAGE_SIZE };
  const found = await api.own(["history"], { ...filters, ...page });
  return { ...found, since, queues: flatten(root).map((queue) => queue.path) };
}

export function view({ items, total, now, keptSince, since, problem, queues }, { query }) {
  const anyOr = (any, names, text) => [["", any], ...names.map((name) => [name, text(name)])];
  const isCutShort = keptSince && !(seconds(since) >= seconds(keptSince));
  return [
    heading("History", { below: "The jobs that waited or ran in a period, the newest first." }),
    problem && notice("warn", h("strong", "The history may have a gap. "), problem),
    h(
      "section.card",
      h(
        "div.toolbar",
        searchBox("Search name or user", query),
        choice("Period", "days", query, PERIODS),
        choice("State", "state", query, anyOr("Any state", STATES, words)),
        choice("Queue", "queue", query, anyOr("Any queue", queues, String)),
        query.namespace && choice("Namespace", "namespace", query, [["", "Any namespace"]]),
        query.user && choice("User", "user", query, [["", "Any user"]]),
        h("span.muted.end", count(total, "job")),
      ),
      total
        ? storyTable(items, seconds(now))
        : empty("No job matches", link("#/history?days=all", "Show all that is kept")),
      pager(query, PAGE_SIZE, total),
      isCutShort &&
        h(
          "p.muted",
          "The oldest that is kept ended ",
          moment(seconds(keptSince), seconds(now)),
          ".",
        ),
    ),
  ];
}

function storyTable(stories, now) {
  const name = (story) => [
    h("a.name", { href: storyHref(story) }, story.name),
    subline(`${story.namespace} · ${story.kind}`),
  ];
  const waited = (story) => {
    const [longest] = byReason(story.runs ?? []);
    return [duration(waitedAndRan(story, now)[0]), longest && subline(words(longest[0]))];
  };
  const requeues = (story) => (story.requeues ? number(story.requeues.at(-1).number) : nothing());
  const ran = (story) => (story.start ? duration(waitedAndRan(story, now)[1]) : nothing());
  const columns = [
    ["Job", name],
    ["State", (story) => stateBadge(story.state)],
    ["Queue and user", (story) => [queueLink(story.queue), subline(story.user)]],
    ["Size", (story) => sizeOf(story) || nothing()],
    ["Submitted", (story) => moment(seconds(story.submit), now), "unbroken"],
    ["Waited", waited, "unbroken"],
    ["Ran", ran, "unbroken"],
    ["Requeues", requeues],
  ];
  return table(columns, stories, storyHref);
}
