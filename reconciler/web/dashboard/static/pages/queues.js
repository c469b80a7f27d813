import { h } from "../lib/dom.js";
import {
  amounts,
  count,
  isOfModel,
  number,
  resourceName,
  resourcesIn,
  words,
} from "../lib/format.js";
import { jobsHref, link, queueLink } from "../lib/links.js";
import {
  choice,
  choiceAmong,
  chosen,
  empty,
  gauge,
  heading,
  legend,
  muted,
  nothing,
  notice,
  offsetOf,
  pager,
  searchBox,
  subline,
  table,
} from "../lib/parts.js";
import { href, setQuery } from "../lib/route.js";
import { loadQueues, marks, modelLimits, reachedText, usage } from "./queue-tree.js";

const PAGE_SIZE = 100;
const USUAL_COLUMNS = 4;
const MOST_LIMITS = 2;
const atALimit = (queue) => queue.reached.length > 0;
const isWaiting = (queue) => Boolean(queue.pendingResource);
const isBorrowing = ({ guaranteedResource = {}, allocatedResource = {} }) =>
  Object.entries(guaranteedResource).some(([name, amount]) => allocatedResource[name] > amount);
const FILTERS = new Map([
  ["", ["All queues", () => true]],
  ["limit", ["At a limit", atALimit]],
  ["borrowing", ["Over guarantee", isBorrowing]],
  ["waiting", ["With waiting pods", isWaiting]],
]);
const ORDERS = [
  ["", "Troubled first"],
  ["name", "By name"],
];
// Each search has its own folds, so that it starts with every match in sight.
const foldsBySearch = new Map();

export const title = () => "Queues";
export const load = loadQueues;

export function view(queues, { query, overview, redraw }) {
  const resources = chiefResources(queues, overview);
  const search = `${query.show ?? ""} ${query.search ?? ""}`;
  const folded = foldsBySearch.get(search) ?? foldsBySearch.set(search, new Set()).get(search);
  const rows = matching(query.order ? queues : troubledFirst(queues), query).filter(
    (queue) => !queue.ancestors.some((path) => folded.has(path)),
  );
  const page = rows.slice(offsetOf(query), offsetOf(query) + PAGE_SIZE);
  const parents = rows.filter((queue) => page[0]?.ancestors.includes(queue.path));
  // A parent that is repeated above a later page takes that page with it when it is folded.
  const refold = (queue) => {
    const offset = Math.floor(rows.indexOf(queue) / PAGE_SIZE) * PAGE_SIZE;
    if (parents.includes(queue)) setQuery({ offset });
    redraw();
  };
  const columns = [
    ["Queue", (queue) => branch(queue, folded, () => refold(queue))],
    ...resources.map((each) => [
      resourceName(each),
      (queue) => [usage(queue, each, overview.capacity), modelLimits(queue, each)],
    ]),
    ["Running", running, "numeric"],
    ["Waiting for", waiting],
  ];
  return [
    heading("Queues"),
    overview.nodes === 0 &&
      notice("warn", "The cluster has no nodes, so nothing can be scheduled."),
    h("section.tiles", { "aria-label": "Cluster" }, summary(overview, resources)),
    h(
      "section.card.tree",
      { "aria-label": "Queue tree" },
      h(
        "div.toolbar",
        searchBox("Find a queue", query),
        choiceAmong("Show", "show", query, FILTERS),
        choice("Order", "order", query, ORDERS),
        legend(["key info", "in use"], ["key warn", "at a limit"], ["key tick", "guarantee"]),
      ),
      rows.length
        ? table(columns, [...parents, ...page], (queue) => queue.path)
        : empty("No queue matches", "Change the search or the filter."),
      pager(query, PAGE_SIZE, rows.length),
    ),
  ];
}

/** All that is limited or used up, with CPU, memory and GPUs. A queue's own page has the rest. */
function chiefResources(queues, { capacity, used }) {
  const [root] = queues;
  const hasColumn = (resource) => resource !== "pods" && !isOfModel(resource);
  const always = resourcesIn(
    { cpu: 0, memory: 0 },
    ...queues.flatMap((queue) => [queue.max, queue.guaranteedResource]),
    Object.fromEntries(
      Object.entries(capacity).filter(([name, all]) => name.endsWith("/gpu") || used[name] >= all),
    ),
  ).filter(hasColumn);
  const others = resourcesIn(root.allocatedResource, root.pendingResource).filter(
    (resource) => hasColumn(resource) && !always.includes(resource),
  );
  return [...always, ...others.slice(0, Math.max(0, USUAL_COLUMNS - always.length))];
}

/** Still a tree: each queue goes among its siblings by the worst trouble in or below it. */
function troubledFirst(queues) {
  const worst = new Map();
  for (const queue of queues) {
    const trouble = 4 * isWaiting(queue) + 2 * atALimit(queue) + isBorrowing(queue);
    for (const path of [queue.path, ...queue.ancestors]) {
      worst.set(path, Math.max(trouble, worst.get(path) ?? 0));
    }
  }
  const children = Map.groupBy(queues, (queue) => queue.ancestors.at(-1));
  const below = (path) =>
    (children.get(path) ?? [])
      .sort((a, b) => worst.get(b.path) - worst.get(a.path))
      .flatMap((queue) => [queue, ...below(queue.path)]);
  return below(undefined);
}

function matching(queues, { search = "", show }) {
  const [wanted] = chosen(FILTERS, show);
  const text = search.trim().toLowerCase();
  const found = queues.filter((queue) => queue.path.includes(text) && wanted(queue));
  const paths = new Set(found.flatMap((queue) => [queue.path, ...queue.ancestors]));
  return queues.filter((queue) => paths.has(queue.path));
}

function summary({ nodes, capacity, used, reserved, pods, pendingByReason }, resources) {
  const reasons = Object.entries(pendingByReason)
    .sort(([, a], [, b]) => b - a)
    .map(([reason, pods]) => h("div", `${number(pods)} ${words(reason).toLowerCase()}`));
  const tile = (target, label, figure, detail, tone) =>
    h(
      "a.tile",
      { href: target, class: tone },
      h("div.label", label),
      h("div.figure", number(figure)),
      subline(detail),
    );
  return [
    tile(
      jobsHref({ state: "Running" }),
      "Pods bound",
      pods.bound,
      pods.placeholders > 0 && `and ${count(pods.placeholders, "placeholder")}`,
    ),
    tile(
      jobsHref({ state: "pending" }),
      "Pods waiting",
      pods.pending,
      reasons,
      pods.pending > 0 && "warn",
    ),
    tile(href(["nodes"]), "Nodes", nodes),
    resources
      .filter((each) => capacity[each])
      .map((each) =>
        gauge(each, { used: used[each], reserved: reserved[each], limit: capacity[each] }),
      ),
  ];
}

function branch(queue, folded, redraw) {
  const open = !folded.has(queue.path);
  const onclick = () => {
    if (!folded.delete(queue.path)) folded.add(queue.path);
    redraw();
  };
  return h(
    "div.branch",
    { style: `--depth: ${queue.ancestors.length}` },
    queue.children?.length > 0 &&
      h("button.fold", {
        onclick,
        "aria-expanded": String(open),
        "aria-label": `Queues under ${queue.path}`,
      }),
    queueLink(queue.path, queue.path.split(".").at(-1)),
    marks(queue),
    queue.reached
      .slice(0, MOST_LIMITS)
      .map((limit) => h("div.subline.warn.toned", `At a limit: ${reachedText(limit, queue)}`)),
  );
}

function running({ path, jobs, runningApps = 0, maxRunningApps }) {
  const target = jobsHref({ queue: path, state: "Running" });
  return [
    jobs.running ? link(target, count(jobs.running, "job")) : nothing(),
    maxRunningApps && subline(`${number(runningApps)} of ${count(maxRunningApps, "application")}`),
  ];
}

function waiting({ path, pendingResource: pending = {} }) {
  const text = amounts(pending) || (pending.pods && count(pending.pods, "pod"));
  if (!text) return nothing();
  return h("a.warn.toned", { href: jobsHref({ queue: path, state: "pending" }) }, text);
}
