// Why a pod waits: the cause first, then the numbers behind it.

import { h } from "../lib/dom.js";
import { amounts, count, number, quantity, resourceName, words } from "../lib/format.js";
import { hiddenWork, link, nodeLink, podHref, queueLink, workKey, workLink } from "../lib/links.js";
import { bar, facts, moment, muted, nothing, subline, table } from "../lib/parts.js";
import { reservationTable } from "./reservations.js";

const ONE_MEMBER =
  "This counts nodes for one member on its own. The sentence above counts those that are left " +
  "once the members that fit have taken their room.";

export function explanation(why, now, title) {
  const { limits, nodes, slots, line, keptForOthers } = why;
  const part = (name, ...content) => h("div.part", h("h3", name), content);
  return h(
    "section.card.why.warn",
    { "aria-label": title },
    h("h2", title, why.reason && [": ", h("span.toned", words(why.reason).toLowerCase())]),
    h("p.cause", why.message),
    facts([
      ["Asks for", amounts(why.asks)],
      [
        "Slots that would fit now",
        slots && `${number(slots.placed + slots.fitting)} of ${number(slots.owed)}`,
      ],
      ["Place in line", line && number(line.position)],
      ["Preemption", why.preemption],
      ["Moves", why.moves?.message],
      ["Autoscaler", why.scaleUp?.message],
    ]),
    start(why, now),
    why.waitsFor.length > 0 && part("Running work that it waits for", awaited(why.waitsFor, now)),
    why.moves?.jobs.length > 0 && part("Jobs in the way", inTheWay(why.moves.jobs)),
    limits.length > 0 && part("Limits in the way", limitTable(limits)),
    h(
      "div.columns",
      nodes?.total > 0 &&
        part(
          `Fit on ${count(nodes.total, "node")}`,
          slots?.fitting > 0 && subline(ONE_MEMBER),
          verdicts(nodes),
        ),
      line?.ahead.length > 0 && part("Ahead in line", ahead(line)),
    ),
    keptForOthers.length > 0 && part("Reserved for others", reservationTable(keptForOthers, now)),
  );
}

const when = (text, now) => text && moment(Date.parse(text) / 1000, now);

/** `startUnknown` is about the first of the two times that is missing. */
function start({ expectedStart, startsBy, startUnknown }, now) {
  const missing = (word) => muted(startUnknown ? `${word}: ${startUnknown}` : word);
  const due = expectedStart && Date.parse(expectedStart) / 1000 < now + 2;
  return facts([
    ["Expected start", due ? "now" : (when(expectedStart, now) ?? missing("Unknown"))],
    ["Starts by", when(startsBy, now) ?? (expectedStart && missing("No promise"))],
  ]);
}

function awaited(pods, now) {
  const name = ({ namespace, pod }) => `${namespace}/${pod}`;
  const pod = (each) => link(podHref(each.namespace, each.pod), name(each));
  const columns = [
    ["Pod", (each) => (each.namespace ? pod(each) : hiddenWork())],
    ["Node", (each) => nodeLink(each.node) ?? nothing()],
    ["Expected to end", (each) => when(each.expectedEnd, now) ?? muted("unknown"), "unbroken"],
    ["Ends by", (each) => when(each.endsBy, now) ?? muted("no limit"), "unbroken"],
  ];
  return table(columns, pods, (each) => (each.namespace ? name(each) : pods.indexOf(each)));
}

function inTheWay(jobs) {
  const columns = [
    ["Job", (each) => (each.namespace ? `${each.namespace}/${each.name}` : hiddenWork())],
    ["Size", (each) => amounts(each.resources)],
    ["From", (each) => each.nodes.join(", ") || nothing()],
    ["To", (each) => each.to.join(", ") || nothing()],
    ["Why it stays", (each) => each.whyNot ?? nothing()],
  ];
  return table(columns, jobs, (each) => jobs.indexOf(each));
}

function limitTable(limits) {
  const amount = (title, field, style = "") => [
    title,
    (row) => quantity(row.resource, row[field]),
    `numeric ${style}`,
  ];
  const columns = [
    ["Limit", (row) => row.name],
    ["Resource", (row) => resourceName(row.resource)],
    amount("Max", "max"),
    amount("In use", "used"),
    amount("Kept for others", "kept"),
    amount("Asked", "asked"),
    amount("Short", "short", "shortfall"),
  ];
  return table(columns, limits, (row) => `${row.name} ${row.resource}`);
}

function verdicts({ total, fitting, excluded }) {
  const rows = [
    ...excluded.map((row) => ({ ...row, tone: "warn" })),
    { rule: "fits", nodes: fitting, tone: "good" },
  ];
  const columns = [
    ["Verdict", (row) => row.rule, "verdict"],
    ["Nodes", (row) => number(row.nodes), "numeric"],
    ["Share", (row) => bar({ used: row.nodes, limit: total, tone: row.tone }), "share"],
  ];
  return table(columns, rows, (row) => row.rule);
}

function ahead({ ahead, position }) {
  const columns = [
    ["Gang or pod", workLink],
    ["Queue", (work) => queueLink(work.queue)],
    ["Priority", (work) => number(work.priority), "numeric"],
  ];
  const unlisted = position - 1 - ahead.length;
  return [
    table(columns, ahead, (work) => workKey(work, ahead)),
    unlisted > 0 && muted(`and ${number(unlisted)} more`),
  ];
}
