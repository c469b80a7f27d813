// The queue tree as a flat list, with the limits that a queue takes from those above it.

import { h } from "../lib/dom.js";
import { byName, quantity } from "../lib/format.js";
import { bar, muted, subline } from "../lib/parts.js";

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
  const limit = max ?? capacity[resource] ?? 0;
  const inherited = max !== undefined && !(resource in queue.max);
  const note = guaranteed ? `${show(guaranteed)} guaranteed` : "";
  const unlimited = queue.ancestors.length ? " · no max" : ` of ${show(limit)}`;
  return h(
    "div.usage",
    h(
      "div",
      h("strong", show(used)),
      muted(
        max === undefined ? unlimited : ` of ${show(max)} ${inherited ? "parent's max" : "max"}`,
      ),
    ),
    bar({ used, guaranteed, limit, tone: max !== undefined && used >= max ? "warn" : "info" }),
    subline(note, guaranteed > 0 && used > guaranteed && ` · ${show(used - guaranteed)} borrowed`),
  );
}
