// The queue tree as a flat list, with the limits that a queue takes from those above it.

import { h } from "../lib/dom.js";
import { byName, number, quantity, resourceName, resourcesIn } from "../lib/format.js";
import { badge, bar, muted, subline } from "../lib/parts.js";

export async function loadQueues(api) {
  const [root, limits, models, facts] = await Promise.all([
    api.partition(["queues"]),
    api.own(["limits"]),
    api.own(["models"]),
    api.own(["queues", "facts"]),
  ]);
  const stopped = new Map(limits.map((each) => [each.queue, each]));
  const known = new Map(facts.map((each) => [each.name, each]));
  const free = { state: "open", reached: [] };
  return flatten(root).map((queue) => ({
    ...queue,
    ...(known.get(queue.path) ?? { jobs: { running: 0, waiting: 0 } }),
    ...(stopped.get(queue.path) ?? free),
    allocatedResource: { ...queue.allocatedResource, ...models.used[queue.path] },
    capacityByModel: models.capacity,
  }));
}

/** Parents come before their children. `ceiling` is the lowest max of each resource above a queue. */
export function flatten(queue, ancestors = [], ceiling = {}) {
  // The root's max is the size of the cluster, not a quota.
  const max = ancestors.length ? (queue.maxResource ?? {}) : {};
  const lowest = { ...ceiling };
  for (const [resource, amount] of Object.entries(max)) {
    lowest[resource] = Math.min(amount, lowest[resource] ?? amount);
  }
  const children = (queue.children ?? []).toSorted((a, b) => byName(a.queuename, b.queuename));
  return [
    { ...queue, path: queue.queuename, ancestors, max, ceiling },
    ...children.flatMap((child) => flatten(child, [...ancestors, queue.queuename], lowest)),
  ];
}

export function usage(queue, resource, capacity) {
  const show = (amount) => quantity(resource, amount);
  const used = queue.allocatedResource?.[resource] ?? 0;
  const guaranteed = queue.guaranteedResource?.[resource] ?? 0;
  const max = queue.max[resource] ?? queue.ceiling[resource];
  const limit = max ?? capacity[resource] ?? queue.capacityByModel[resource] ?? 0;
  const inherited = max !== undefined && !(resource in queue.max);
  const note = guaranteed ? `${show(guaranteed)} guaranteed` : "";
  const unlimited = queue.ancestors.length ? " · no max" : ` of ${show(limit)}`;
  const stopped = queue.reached.some(
    (each) => each.resource === resource || each.resource.startsWith(`${resource}@`),
  );
  return h(
    "div.usage",
    h(
      "div",
      h("strong", show(used)),
      muted(
        max === undefined ? unlimited : ` of ${show(max)} ${inherited ? "parent's max" : "max"}`,
      ),
    ),
    bar({ used, guaranteed, limit, tone: stopped ? "warn" : "info" }),
    subline(note, guaranteed > 0 && used > guaranteed && ` · ${show(used - guaranteed)} borrowed`),
  );
}

/** A line for each model of the resource that the queue's own max or guarantee names. */
export function modelLimits(queue, resource) {
  const { max, guaranteedResource: guaranteed = {}, allocatedResource: used = {} } = queue;
  return resourcesIn(max, guaranteed)
    .filter((name) => name.startsWith(`${resource}@`))
    .map((name) =>
      subline(
        `${name.split("@")[1]}: ${number(used[name] ?? 0)}`,
        name in max && ` of ${number(max[name])} max`,
        name in guaranteed && ` · ${number(guaranteed[name])} guaranteed`,
      ),
    );
}

export function marks(queue) {
  if (queue.status === "Draining") {
    const title = "It is gone from the config, and stays only for the pods that run in it.";
    return h("span.badge.warn", { title }, "draining");
  }
  const { isManaged, state } = queue;
  return [!isManaged && badge("dynamic"), state !== "open" && badge(state, "held")];
}

/** "CPU 4 of 4 for user ana in queue root.ml". A queue's own limit needs no name. */
export function reachedText({ name, resource, used, max }, queue) {
  const whose = name === `queue ${queue.path}` ? "" : ` for ${name}`;
  return `${resourceName(resource)} ${quantity(resource, used)} of ${quantity(resource, max)}${whose}`;
}
