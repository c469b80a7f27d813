import { h } from "../lib/dom.js";
import { amounts, count, number, resourceName, resourcesIn, words } from "../lib/format.js";
import { applicationsHref, link, queueLink } from "../lib/links.js";
import {
  badge,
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
import { href } from "../lib/route.js";
import { flatten, usage } from "./queue-tree.js";

const PAGE_SIZE = 100;
const MOST_COLUMNS = 4;
const folded = new Set();

export const title = () => "Queues";
export const load = async (api) => flatten(await api.partition(["queues"]));

export function view(queues, { query, overview, redraw }) {
  const resources = chiefResources(queues, overview.capacity);
  const rows = visible(queues, query.search?.trim().toLowerCase());
  const offset = offsetOf(query);
  const columns = [
    ["Queue", (queue) => branch(queue, redraw)],
    ...resources.map((each) => [
      resourceName(each),
      (queue) => usage(queue, each, overview.capacity),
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
        legend(["key info", "in use"], ["key warn", "at its max"], ["key tick", "guarantee"]),
      ),
      rows.length
        ? table(columns, rows.slice(offset, offset + PAGE_SIZE), (queue) => queue.path)
        : empty("No queue matches", `No queue's path contains “${query.search}”.`),
      pager(query, PAGE_SIZE, rows.length),
    ),
  ];
}

/** CPU and memory, then whatever is limited or in demand. A queue's own page has the rest. */
function chiefResources(queues, capacity) {
  const [root] = queues;
  const limited = queues.flatMap((queue) => [queue.max, queue.guaranteedResource]);
  const gpus = Object.fromEntries(
    Object.entries(capacity).filter(([name]) => name.endsWith("/gpu")),
  );
  return resourcesIn(
    { cpu: 0, memory: 0 },
    gpus,
    root.allocatedResource,
    root.pendingResource,
    ...limited,
  )
    .filter((resource) => resource !== "pods")
    .slice(0, MOST_COLUMNS);
}

function visible(queues, search) {
  if (!search) return queues.filter((queue) => !queue.ancestors.some((path) => folded.has(path)));
  const found = queues.filter((queue) => queue.path.includes(search));
  const paths = new Set(found.flatMap((queue) => [queue.path, ...queue.ancestors]));
  return queues.filter((queue) => paths.has(queue.path));
}

function summary(
  { nodes, capacity, used, reserved, applications, pods, pendingByReason },
  resources,
) {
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
      applicationsHref({ state: "Running" }),
      "Applications running",
      applications.Running ?? 0,
      [
        h("div", count(pods.bound, "pod")),
        pods.placeholders > 0 && count(pods.placeholders, "placeholder"),
      ],
    ),
    tile(
      applicationsHref({ state: "waiting" }),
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

function branch(queue, redraw) {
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
    !queue.isManaged && badge("dynamic"),
    queue.status === "Draining" && badge("draining", "warn"),
  );
}

function running(queue) {
  const limit = queue.maxRunningApps && muted(` of ${number(queue.maxRunningApps)}`);
  if (!queue.runningApps) return limit ? ["0", limit] : nothing();
  const target = applicationsHref({ queue: queue.path, state: "Running" });
  return [link(target, count(queue.runningApps, "app")), limit || null];
}

function waiting({ path, pendingResource: pending = {} }) {
  const text = amounts(pending) || (pending.pods && count(pending.pods, "pod"));
  if (!text) return nothing();
  return h("a.warn.toned", { href: applicationsHref({ queue: path, state: "waiting" }) }, text);
}
