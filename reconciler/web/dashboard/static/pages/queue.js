import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, number, quantity, resourceName, resourcesIn } from "../lib/format.js";
import { applicationsHref, link, queueLink } from "../lib/links.js";
import { badge, card, empty, facts, heading, keyValues, nothing, table } from "../lib/parts.js";
import { applicationTable } from "./applications.js";
import { flatten, usage } from "./queue-tree.js";

const MOST_APPLICATIONS = 20;

export const title = (path) => path;

export async function load(api, _query, path) {
  const [root, applications] = await Promise.all([
    api.partition(["queues"]),
    api.own(["applications"], { queue: path, state: "active", limit: MOST_APPLICATIONS }),
  ]);
  const queue = flatten(root).find((each) => each.path === path.toLowerCase());
  if (!queue) throw new ApiError(404, `There is no queue ${path}`);
  return { queue, applications };
}

export function view({ queue, applications }, { overview }) {
  const { allocatedResource, pendingResource: pending = {}, guaranteedResource, max } = queue;
  const resources = resourcesIn(
    { cpu: 0, memory: 0 },
    allocatedResource,
    pending,
    guaranteedResource,
    max,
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
  const all = applicationsHref({ queue: queue.path, state: "active" });
  return [
    heading(queue.path, {
      above: [
        link("#/queues", "Queues"),
        queue.ancestors.map((path) => queueLink(path, path.split(".").at(-1))),
      ],
      beside: [
        !queue.isManaged && badge("dynamic"),
        queue.status === "Draining" && badge("draining", "warn"),
      ],
    }),
    h(
      "div.columns",
      card("Resources", table(columns, resources, String)),
      card("Policy", policy(queue)),
    ),
    card(
      "Active applications",
      applications.total
        ? applicationTable(applications.items, overview.now)
        : empty("No active application", "Nothing runs or waits in this queue or below it."),
      applications.total > MOST_APPLICATIONS &&
        h("p", link(all, `See all ${count(applications.total, "application")}`)),
    ),
  ];
}

function policy(queue) {
  const most = queue.maxRunningApps ? ` of ${number(queue.maxRunningApps)}` : "";
  return [
    facts([
      ["Kind", queue.isLeaf ? "Leaf" : "Parent"],
      ["Order", queue.sortingPolicy],
      ["Running applications", `${number(queue.runningApps ?? 0)}${most}`],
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
