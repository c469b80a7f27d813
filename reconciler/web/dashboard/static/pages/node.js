import { h } from "../lib/dom.js";
import { amounts, byName, number, resourcesIn } from "../lib/format.js";
import { applicationHref, link, podHref } from "../lib/links.js";
import {
  badge,
  card,
  empty,
  gauge,
  heading,
  keyValues,
  moment,
  muted,
  nothing,
  table,
} from "../lib/parts.js";
import { reservationTable } from "./reservations.js";

export const title = (name) => name;

export async function load(api, _query, name) {
  const node = await api.partition(["node", name]);
  const all = node.isReserved ? (await api.own(["nodes"], { resource: "cpu" })).reservations : [];
  return { node, reservations: all.filter((each) => Object.hasOwn(each.nodes, name)) };
}

export function view({ node, reservations }, { overview: { now } }) {
  const { nodeID: name, capacity = {}, allocated = {}, occupied = {} } = node;
  const pods = [
    ...(node.allocations ?? []).map((each) =>
      podOf(each, each.placeholder ? "placeholder" : "bound"),
    ),
    ...(node.foreignAllocations ?? []).map((each) => podOf(each, "foreign")),
  ].sort((a, b) => byName(a.fullName, b.fullName));
  const gauges = resourcesIn(capacity)
    .filter((resource) => capacity[resource])
    .map((resource) =>
      gauge(resource, {
        used: (allocated[resource] ?? 0) + (occupied[resource] ?? 0),
        reserved: reservations.reduce((sum, each) => sum + (each.nodes[name][resource] ?? 0), 0),
        limit: capacity[resource],
      }),
    );
  return [
    heading(name, {
      above: link("#/nodes", "Nodes"),
      beside: !node.schedulable && badge("cordoned", "warn"),
    }),
    h("section.tiles", { "aria-label": "Resources" }, gauges),
    reservations.length > 0 && card("Reserved here", reservationTable(reservations, now, name)),
    card(
      `Pods (${number(pods.length)})`,
      pods.length ? podTable(pods, now) : empty("No pods", "Nothing is bound to this node."),
    ),
    node.attributes && card("Attributes", keyValues(node.attributes)),
  ];
}

function podOf(allocation, state) {
  const tags = allocation.allocationTags ?? {};
  const namespace = tags["kubernetes.io/meta/namespace"];
  const name = tags["kubernetes.io/meta/podName"];
  return {
    ...allocation,
    state,
    tags,
    namespace,
    name,
    fullName: name ? `${namespace}/${name}` : allocation.allocationKey,
  };
}

function podTable(pods, now) {
  const columns = [
    [
      "Pod and its tags",
      (pod) => h("details", h("summary", pod.fullName), keyValues(pod.tags)),
      "wide",
    ],
    ["State", (pod) => badge(pod.state)],
    ["Application", application],
    ["Requests", (pod) => amounts(pod.resource) || nothing(), "unbroken"],
    ["Created", (pod) => moment(pod.allocationTime / 1e9, now), "unbroken"],
  ];
  return table(columns, pods, (pod) => pod.allocationKey);
}

function application({ state, namespace, name, applicationId: id }) {
  if (state === "foreign") return muted("another scheduler's");
  // Pods with no id share a generated one, and only the pod's page knows which of them is its own.
  return link(
    id.endsWith("-autogen") ? podHref(namespace, name) : applicationHref({ namespace, id }),
    id,
  );
}
