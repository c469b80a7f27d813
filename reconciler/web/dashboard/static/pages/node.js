import { h } from "../lib/dom.js";
import { amounts, count, number, resourcesIn } from "../lib/format.js";
import { jobLink, link } from "../lib/links.js";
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
  notice,
  table,
} from "../lib/parts.js";
import { href } from "../lib/route.js";
import { deviceCard } from "./devices.js";
import { podCell } from "./pod.js";
import { reservationTable } from "./reservations.js";
import { isHard, taintText } from "./taints.js";

export const title = (name) => name;
export const load = (api, _query, name) => api.own(["nodes", name]);

/** The query is that of the heat map which led here. */
export function view(node, { query, overview: { now } }) {
  const { name, capacity, used, reservations, pods, others, taints } = node;
  const gauges = resourcesIn(capacity)
    .filter((resource) => capacity[resource])
    .map((resource) =>
      gauge(resource, {
        used: used[resource],
        reserved: reservations.reduce((sum, each) => sum + (each.nodes[name][resource] ?? 0), 0),
        limit: capacity[resource],
      }),
    );
  const closed = [...new Set(taints.filter(isHard).map((taint) => taint.condition ?? "tainted"))];
  return [
    heading(name, {
      above: link(href(["nodes"], { ...query, offset: "" }), "Nodes"),
      beside: closed.map((text) => badge(text, "bad")),
    }),
    taints.length > 0 &&
      notice(
        closed.length ? "warn" : "plain",
        h("strong", closed.length ? "Only pods that tolerate its taints go here" : "Pods avoid it"),
        h(
          "ul.findings",
          taints.map((taint) => h("li", h("code", taintText(taint)))),
        ),
      ),
    h("section.tiles", { "aria-label": "Resources" }, gauges),
    reservations.length > 0 && card("Reserved here", reservationTable(reservations, now, name)),
    node.devices?.length > 0 && deviceCard(node.devices, query),
    card(
      `Pods (${number(pods.length + others.pods)})`,
      pods.length > 0 && podTable(pods, now),
      others.pods > 0 &&
        h("p.muted", `Other namespaces: ${count(others.pods, "pod")}, ${amounts(others.resources)}`),
      !pods.length && !others.pods && empty("No pods", "Nothing is bound to this node."),
    ),
    card("Labels", keyValues(node.labels)),
  ];
}

function podTable(pods, now) {
  const job = ({ application, job }) =>
    application ? (jobLink(job) ?? application.name) : muted("another scheduler's");
  const columns = [
    ["Pod", (pod) => podCell(pod, `${pod.namespace}/${pod.name}`), "wide"],
    ["State", (pod) => badge(pod.status)],
    ["Job", job],
    ["Requests", (pod) => amounts(pod.resources) || nothing(), "unbroken"],
    ["Created", (pod) => moment(pod.created, now), "unbroken"],
  ];
  return table(columns, pods, (pod) => pod.uid);
}
