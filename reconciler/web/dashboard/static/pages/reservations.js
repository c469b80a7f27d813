import { h } from "../lib/dom.js";
import { amounts, byName, number } from "../lib/format.js";
import { nodeLink, workKey, workLink } from "../lib/links.js";
import { card, moment, muted, nothing, notice, subline, table } from "../lib/parts.js";

const MOST_NODES = 8;
const MOST_ROWS = 100;

export function reservationCard(reservation, now) {
  return Object.keys(reservation.nodes).length > 0 || reservation.limits.length > 0
    ? card("Reserved for it", reservationTable([reservation], now))
    : notice("plain", "No node of today's is kept for it. New nodes will be, as they join.");
}

/** Given a node, the amounts are those on that node. */
export function reservationTable(reservations, now, node) {
  const columns = [
    ["For", workLink],
    ["Amount", (each) => amounts(node ? each.nodes[node] : each.resources)],
    ["Where", places],
    ["Needed", (each) => needed(each, now), "unbroken"],
    ["Expires", (each) => expiry(each, now), "unbroken"],
  ];
  const keyOf = (each) => workKey(each, reservations);
  return [
    table(columns, reservations.slice(0, MOST_ROWS), keyOf),
    reservations.length > MOST_ROWS && muted(`and ${number(reservations.length - MOST_ROWS)} more`),
  ];
}

function places({ nodes, limits }) {
  const names = Object.keys(nodes).sort(byName);
  if (!names.length && !limits.length) return muted("on new nodes as they join");
  return [
    h(
      "div.inline",
      names.slice(0, MOST_NODES).map(nodeLink),
      names.length > MOST_NODES && muted(`and ${number(names.length - MOST_NODES)} more`),
    ),
    limits.length > 0 && subline(`in the quota of ${limits.join(", ")}`),
  ];
}

function needed({ start, proven }, now) {
  return start ? [moment(start, now), subline(proven ? "by time limits" : "a guess")] : nothing();
}

function expiry({ firm, expires }, now) {
  if (!firm)
    return h("span.muted", { title: "It has turned no other work away yet." }, "tentative");
  return expires ? moment(expires, now) : nothing();
}
