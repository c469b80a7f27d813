import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { number, quantity, resourceName, resourcesIn } from "../lib/format.js";
import { link, queueLink } from "../lib/links.js";
import {
  card,
  choice,
  empty,
  facts,
  heading,
  keyValues,
  nothing,
  notice,
  offsetOf,
  pager,
  table,
} from "../lib/parts.js";
import { jobTable } from "./jobs.js";
import { loadQueues, marks, reachedText, usage } from "./queue-tree.js";

const PAGE_SIZE = 20;
const WHY_GONE = "A dynamic one lasts only while it has work";
const ORDERS = [
  ["use", "Largest first"],
  ["newest", "Newest first"],
];

export const title = (path) => path;

export async function load(api, query, path) {
  const sort = query.sort === "newest" ? "newest" : "use";
  const page = { sort, offset: offsetOf(query), limit: PAGE_SIZE };
  const [queues, jobs] = await Promise.all([
    loadQueues(api),
    api.own(["jobs", "search"], { queue: path, state: "active", ...page }),
  ]);
  const queue = queues.find((each) => each.path === path.toLowerCase());
  if (!queue) throw new ApiError(404, `There is no queue ${path} now. ${WHY_GONE}`);
  return { queue, jobs };
}

export function view({ queue, jobs }, { query, overview }) {
  const { allocatedResource, pendingResource: pending = {}, guaranteedResource, max } = queue;
  const resources = resourcesIn(
    { cpu: 0, memory: 0 },
    allocatedResource,
    pending,
    guaranteedResource,
    max,
    queue.ceiling,
  );
  const columns = [
    ["Resource", resourceName],
    ["In use", (each) => usage(queue, each, overview.capacity), "wide"],
    [
      "Waiting for",
      (each) => (pending[each] ? quantity(each, pending[each]) : nothing()),
      "numeric",
    ],
  ];
  return [
    heading(queue.path, {
      above: [
        link("#/queues", "Queues"),
        queue.ancestors.map((path) => queueLink(path, path.split(".").at(-1))),
      ],
      beside: marks(queue),
    }),
    queue.reached.map((limit) =>
      notice(
        "warn",
        h("strong", limit.blocking ? "Work waits for a limit: " : "A limit is reached: "),
        reachedText(limit, queue),
      ),
    ),
    h(
      "div.columns",
      card("Resources", table(columns, resources, String)),
      card("Policy", policy(queue)),
    ),
    card(
      "Active jobs",
      jobs.total > 1 && h("div.toolbar", choice("Order", "sort", query, ORDERS)),
      jobs.total
        ? jobTable(jobs.items, overview.now)
        : empty("No active job", "Nothing runs or waits in this queue or below it."),
      pager(query, PAGE_SIZE, jobs.total),
    ),
  ];
}

function policy(queue) {
  const most = queue.maxRunningApps ? ` of ${number(queue.maxRunningApps)}` : "";
  return [
    facts([
      ["Kind", queue.isLeaf ? "Leaf" : "Parent"],
      ["Order", queue.order],
      ["Jobs", `${number(queue.jobs.running)} running, ${number(queue.jobs.waiting)} waiting`],
      ["Running applications", most && `${number(queue.runningApps ?? 0)}${most}`],
      ["Priority offset", queue.priorityOffset ?? 0],
      ["Can be preempted", queue.preemptionEnabled ? "Yes" : "No"],
      [
        "Fence for",
        [queue.isPriorityFence && "priority", queue.isPreemptionFence && "preemption"]
          .filter(Boolean)
          .join(", "),
      ],
    ]),
    queue.properties && keyValues(queue.properties),
  ];
}
