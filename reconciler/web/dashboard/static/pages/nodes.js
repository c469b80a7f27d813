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
import {
  card,
  choice,
  choiceAmong,
  chosen,
  empty,
  heading,
  legend,
  resourceSwitch,
  searchBox,
  subline,
} from "../lib/parts.js";
import { cellGrid } from "./cell-grid.js";
import { reservationTable } from "./reservations.js";
import { isHard } from "./taints.js";

const MOST_WITH_NAMES = 60;
const MOST_OF_MEDIUM_SIZE = 1000;
const MOST_GROUPS_IN_ONE_COLUMN = 6;
const KINDS_OF_MACHINE = ["model", "instance type"];
const HEATS = ["idle", "under 25%", "25–49%", "50–74%", "75–99%", "full"];
const FILTERS = new Map([
  ["", ["All nodes", () => true]],
  ["room", ["With room", (node) => node.free > 0]],
  ["reserved", ["Reserved", (node) => node.reserved !== undefined]],
  ["closed", ["Unusable or tainted", (node) => node.closed.length > 0]],
  ["cordoned", ["Cordoned", (node) => node.closed.includes("cordoned")]],
]);
const ORDERS = [
  ["", "By name"],
  ["use", "Fullest first"],
];

export const title = () => "Nodes";

export async function load(api, { resource = "cpu", by }) {
  const labels = (by ?? "").split(",", 2);
  const replies = await Promise.all(labels.map((label) => api.own(["nodes"], { resource, label })));
  const [columns] = replies;
  const values = replies.map(
    ({ names, labelValues }) => new Map(names.map((name, index) => [name, labelValues?.[index]])),
  );
  // The pods that ask for a resource usually tolerate a taint that is named after it.
  const own = columns.taints.filter((t) => isHard(t) && !t.condition && t.key !== resource);
  const closed = columns.names.map(() => new Set());
  for (const { cause = "tainted", nodes } of [...(columns.unusable[0] ?? []), ...own]) {
    for (const index of nodes) closed[index].add(cause);
  }
  const reserved = new Map();
  for (const [name, room] of columns.reservations.flatMap((each) => Object.entries(each.nodes))) {
    reserved.set(name, (reserved.get(name) ?? 0) + (room[resource] ?? 0));
  }
  const nodes = columns.names.map((name, index) => ({
    name,
    capacity: columns.capacity[0]?.[index] ?? 0,
    used: columns.used[0]?.[index] ?? 0,
    free: columns.free[0]?.[index] ?? 0,
    closed: [...closed[index]],
    group: groupOf(values.map((each) => each.get(name) ?? null)),
    reserved: reserved.get(name),
  }));
  nodes.sort((a, b) => byName(a.name, b.name));
  return { ...columns, resource, by, nodes };
}

function groupOf(values) {
  if (values.every((value) => value === null)) return null;
  return values.map((value) => value ?? "no label").join(" · ");
}

export function view(data, { query, overview }) {
  const { resource, nodes, allResources, groupings, reservations } = data;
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
        resourceSwitch(offered, resource),
        searchBox("Find a node", query),
        choiceAmong("Show", "show", query, FILTERS),
        choice("Order", "order", query, ORDERS),
        (groupings.length > 0 || query.by) && choice("Group", "by", query, groupOptions(groupings)),
      ),
      shown.length
        ? heatMap(shown, data, query)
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

function groupOptions(groupings) {
  const isShared = (meaning) => groupings.filter((each) => each.meaning === meaning).length > 1;
  const nameOf = ({ label, meaning }) => (isShared(meaning) ? label : meaning);
  const model = groupings.find((each) => each.meaning === "model");
  const places = model ? groupings.filter((each) => !KINDS_OF_MACHINE.includes(each.meaning)) : [];
  return [
    ["", "Not grouped"],
    ...groupings.map((each) => [each.label, `By ${nameOf(each)}`]),
    ...places.map((each) => [`${model.label},${each.label}`, `By model and ${nameOf(each)}`]),
  ];
}

function select(nodes, { search = "", show, order }) {
  const [wanted] = chosen(FILTERS, show);
  const text = search.trim().toLowerCase();
  const shown = nodes.filter((node) => node.name.includes(text) && wanted(node));
  const fullness = (node) => (node.capacity ? node.used / node.capacity : -1);
  return order === "use" ? shown.sort((a, b) => fullness(b) - fullness(a)) : shown;
}

function heatMap(nodes, { nodes: { length: total }, resource, by }, query) {
  const size =
    nodes.length <= MOST_WITH_NAMES ? "named" : nodes.length <= MOST_OF_MEDIUM_SIZE ? "" : "small";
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
    tally("heat-0 closed", "unusable or tainted", (node) => node.closed.length > 0),
  ];
  const which =
    nodes.length === total
      ? count(total, "node")
      : `${number(nodes.length)} of ${count(total, "node")}`;
  const grid = (label, some) =>
    cellGrid(
      label,
      some.map((node) => cell(node, resource, size === "named", query)),
      size,
    );
  const group = ([value, some]) => {
    const name = value === null ? "Without the label" : value || "An empty value";
    return h(
      "section",
      { key: JSON.stringify(value), "aria-label": name },
      h("h3", name),
      subline(`${count(some.length, "node")} · ${totals(some, resource)}`),
      grid(`Nodes: ${name}`, some),
    );
  };
  const groups = by && grouped(nodes, query.order);
  const few = by && (size === "named" || groups.length <= MOST_GROUPS_IN_ONE_COLUMN);
  return [
    h("p", h("strong", which), ` · ${totals(nodes, resource)}`),
    legend(...keys.filter(Boolean)),
    by ? h("div.domains", { class: !few && "many" }, groups.map(group)) : grid("Nodes", nodes),
  ];
}

/** Nodes without the label come last. */
function grouped(nodes, order) {
  const fullness = (some) =>
    sum(some, (node) => node.used) / (sum(some, (node) => node.capacity) || 1);
  return [...Map.groupBy(nodes, (node) => node.group)].sort(
    ([a, inA], [b, inB]) =>
      (a === null) - (b === null) ||
      (order === "use" && fullness(inB) - fullness(inA)) ||
      byName(a, b),
  );
}

const sum = (nodes, amountOf) => nodes.reduce((amount, node) => amount + amountOf(node), 0);

function totals(nodes, resource) {
  const fields = ["used", "capacity", "free"];
  const [used, capacity, free] = fields.map((field) => sum(nodes, (node) => node[field]));
  if (!capacity) return `no ${resourceName(resource)}`;
  const tainted = sum(nodes, (node) => (node.closed.includes("tainted") ? node.free : 0));
  return [
    `${resourceName(resource)} in use: ${share(resource, used, capacity)}`,
    ` · ${quantity(resource, free)}\u00a0free to use`,
    tainted ? `, ${quantity(resource, tainted)} of that on tainted nodes` : "",
  ].join("");
}

function heatOf({ used, capacity }) {
  return used > 0 ? 1 + Math.min(4, Math.floor((4 * used) / capacity)) : 0;
}

function share(resource, used, capacity) {
  return `${quantity(resource, used)} of ${quantity(resource, capacity)} (${percent(used, capacity)})`;
}

function cell(node, resource, named, query) {
  const isReserved = node.reserved !== undefined;
  const use = node.capacity
    ? share(resource, node.used, node.capacity)
    : `no ${resourceName(resource)}`;
  const notes = [
    isReserved && (node.reserved ? `${quantity(resource, node.reserved)} reserved` : "reserved"),
    ...node.closed,
  ].filter(Boolean);
  const looks = [
    node.capacity ? `heat-${heatOf(node)}` : "lacking",
    isReserved && "reserved",
    node.closed.length > 0 && "closed",
  ];
  return {
    key: node.name,
    href: nodeHref(node.name, query),
    look: looks.filter(Boolean).join(" "),
    label: `${node.name}: ${[use, ...notes].join(", ")}`,
    content: named && [h("strong", node.name), h("span", use), h("span", notes.join(", "))],
  };
}
