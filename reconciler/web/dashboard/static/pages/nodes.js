import { h } from "../lib/dom.js";
import {
  byName,
  count,
  number,
  percent,
  quantity,
  resourceName,
  resourcesIn,
} from "../lib/format.js";
import { nodeHref } from "../lib/links.js";
import { card, choice, empty, heading, legend, searchBox } from "../lib/parts.js";
import { setQuery } from "../lib/route.js";
import { cellGrid } from "./cell-grid.js";
import { reservationTable } from "./reservations.js";

const MOST_WITH_NAMES = 60;
const MOST_OF_MEDIUM_SIZE = 1000;
const HEATS = ["idle", "under 25%", "25–49%", "50–74%", "75–99%", "full"];
const FILTERS = new Map([
  ["", ["All nodes", () => true]],
  ["room", ["With room", (node) => node.used < node.capacity && !node.cordoned]],
  ["reserved", ["Reserved", (node) => node.reserved !== undefined]],
  ["cordoned", ["Cordoned", (node) => node.cordoned]],
]);
const ORDERS = [
  ["", "By name"],
  ["use", "Fullest first"],
];

export const title = () => "Nodes";

export async function load(api, { resource = "cpu" }) {
  const columns = await api.own(["nodes"], { resource });
  const cordoned = new Set(columns.cordoned);
  const reserved = new Map();
  for (const [name, room] of columns.reservations.flatMap((each) => Object.entries(each.nodes))) {
    reserved.set(name, (reserved.get(name) ?? 0) + (room[resource] ?? 0));
  }
  const nodes = columns.names.map((name, index) => ({
    name,
    capacity: columns.capacity[0]?.[index] ?? 0,
    used: columns.used[0]?.[index] ?? 0,
    cordoned: cordoned.has(index),
    reserved: reserved.get(name),
  }));
  nodes.sort((a, b) => byName(a.name, b.name));
  return {
    resource,
    nodes,
    allResources: columns.allResources,
    reservations: columns.reservations,
  };
}

export function view({ resource, nodes, allResources, reservations }, { query, overview }) {
  if (!nodes.length) {
    return [
      heading("Nodes"),
      h("section.card", empty("No nodes", "A node appears here as soon as it joins the cluster.")),
    ];
  }
  const shown = select(nodes, query);
  // A cluster has several kinds of huge pages, usually none of each.
  const offered = resourcesIn(overview.capacity).filter(
    (each) => allResources.includes(each) && overview.capacity[each],
  );
  return [
    heading("Nodes"),
    h(
      "section.card",
      h(
        "div.toolbar",
        h(
          "div.switch",
          { role: "group", "aria-label": "Resource" },
          offered.map((each) => tab(each, resource)),
        ),
        searchBox("Find a node", query),
        choice(
          "Show",
          "show",
          query,
          [...FILTERS].map(([value, [text]]) => [value, text]),
        ),
        choice("Order", "order", query, ORDERS),
      ),
      shown.length
        ? heatMap(shown, nodes.length, resource)
        : empty("No node matches", "Change the search or the filter."),
    ),
    card(
      "Reservations",
      reservations.length
        ? reservationTable(reservations, overview.now)
        : h(
            "p.muted",
            overview.leading
              ? "No room is reserved for waiting work."
              : "Only the leader knows them.",
          ),
    ),
  ];
}

function select(nodes, { search = "", show, order }) {
  const [, wanted] = FILTERS.get(show) ?? FILTERS.get("");
  const text = search.trim().toLowerCase();
  const shown = nodes.filter((node) => node.name.includes(text) && wanted(node));
  const fullness = (node) => (node.capacity ? node.used / node.capacity : -1);
  return order === "use" ? shown.sort((a, b) => fullness(b) - fullness(a)) : shown;
}

function tab(resource, current) {
  const props = {
    key: resource,
    "aria-pressed": String(resource === current),
    onclick: () => setQuery({ resource }),
  };
  return h("button", props, resourceName(resource));
}

function heatMap(nodes, total, resource) {
  const size =
    nodes.length <= MOST_WITH_NAMES ? "named" : nodes.length <= MOST_OF_MEDIUM_SIZE ? "" : "small";
  const sum = (field) => nodes.reduce((amount, node) => amount + node[field], 0);
  const tally = (look, text, test) => {
    const matching = nodes.filter(test).length;
    return [`key ${look}`, [text, h("strong", number(matching))]];
  };
  const having = (node) => node.capacity > 0;
  const keys = [
    ...HEATS.map((text, heat) =>
      tally(`heat-${heat}`, text, (node) => having(node) && heatOf(node) === heat),
    ),
    !nodes.every(having) &&
      tally("lacking", `no ${resourceName(resource)}`, (node) => !having(node)),
    tally("heat-0 reserved", "reserved", (node) => node.reserved !== undefined),
    tally("heat-0 cordoned", "cordoned", (node) => node.cordoned),
  ];
  const which =
    nodes.length === total
      ? count(total, "node")
      : `${number(nodes.length)} of ${count(total, "node")}`;
  return [
    h(
      "p",
      h("strong", which),
      ` · ${resourceName(resource)} in use: ${share(resource, sum("used"), sum("capacity"))}`,
    ),
    legend(...keys.filter(Boolean)),
    cellGrid(
      "Nodes",
      nodes.map((node) => cell(node, resource, size === "named")),
      size,
    ),
  ];
}

function heatOf({ used, capacity }) {
  return used > 0 ? 1 + Math.min(4, Math.floor((4 * used) / capacity)) : 0;
}

function share(resource, used, capacity) {
  return `${quantity(resource, used)} of ${quantity(resource, capacity)} (${percent(used, capacity)})`;
}

function cell(node, resource, named) {
  const isReserved = node.reserved !== undefined;
  const use = node.capacity
    ? share(resource, node.used, node.capacity)
    : `no ${resourceName(resource)}`;
  const notes = [
    isReserved && (node.reserved ? `${quantity(resource, node.reserved)} reserved` : "reserved"),
    node.cordoned && "cordoned",
  ].filter(Boolean);
  const looks = [
    node.capacity ? `heat-${heatOf(node)}` : "lacking",
    isReserved && "reserved",
    node.cordoned && "cordoned",
  ];
  return {
    key: node.name,
    href: nodeHref(node.name),
    look: looks.filter(Boolean).join(" "),
    label: `${node.name}: ${[use, ...notes].join(", ")}`,
    content: named && [h("strong", node.name), h("span", use), h("span", notes.join(", "))],
  };
}
