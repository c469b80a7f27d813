// A gang's slots, group by group, and its clock.

import { h } from "../lib/dom.js";
import { amounts, count, duration, number } from "../lib/format.js";
import { nodeHref, podHref } from "../lib/links.js";
import { card, facts, legend, moment, muted, toneOf } from "../lib/parts.js";
import { cellGrid } from "./cell-grid.js";

const MOST_SLOTS = 2000;
const SLOT_STATES = {
  bound: "bound",
  succeeded: "done",
  failed: "failed",
  gone: "deleted",
  placeholder: "kept by a placeholder",
  held: "held",
  waiting: "waiting",
  released: "not kept",
};

const ENDINGS = ["succeeded", "failed"];
const stateOf = ({ state, ending }) =>
  ending ? (ENDINGS.includes(ending) ? ending : "gone") : state;
const lookOf = (state) => `slot ${state} ${toneOf(state)}`;

export function gangCard(job, now) {
  return card(
    "Gang",
    job.timeout && h("p.muted", timeoutText(job.timeout, now, job.state === "Running")),
    Object.keys(job.spread).length > 0 &&
      h(
        "div.part",
        h("h3", "Its running pods lie in"),
        facts(Object.entries(job.spread).map(([label, n]) => [label, count(n, "domain")])),
      ),
    job.groups.map((group) => groupRow(group, job.namespace)),
  );
}

export function timeoutText({ style, seconds, attempt, ends, outcome }, now, hasStarted) {
  const terms = `${style} timeout of ${duration(seconds)}${attempt > 1 ? `, attempt ${attempt}` : ""}`;
  if (outcome === "failed") return `${terms}. It ran out, and the gang failed.`;
  if (outcome === "released") {
    return style === "Soft"
      ? `${terms}. It ran out, so the pods are scheduled one by one.`
      : `${terms}. It ran out, and the slots that no member came for were freed.`;
  }
  if (style === "Wait" && !ends) {
    return hasStarted ? "It has started whole." : "It starts whole, however long that takes.";
  }
  return ends
    ? [`${terms}. It ends `, moment(ends, now), "."]
    : `${terms}. Its clock is not running.`;
}

function groupRow(group, namespace) {
  const slots = group.slots.map((slot) => ({ ...slot, state: stateOf(slot) }));
  const byState = Map.groupBy(slots, (slot) => slot.state);
  const present = Object.keys(SLOT_STATES).filter((state) => byState.has(state));
  const cells = slots.slice(0, MOST_SLOTS).map(({ state, pod, node }, index) => ({
    key: index,
    look: lookOf(state),
    label: `${pod ?? "No pod"}: ${SLOT_STATES[state]}${node ? ` on ${node}` : ""}`,
    href: pod && state !== "placeholder" ? podHref(namespace, pod) : node && nodeHref(node),
  }));
  return h(
    "div.group",
    { key: group.name },
    h(
      "div",
      h("h3", group.name),
      muted(count(group.minMember, "slot"), ` of ${amounts(group.resources) || "no size"}`),
    ),
    h(
      "div",
      cellGrid(`Slots of ${group.name}`, cells),
      cells.length < group.minMember &&
        h("p.muted", `The first ${number(cells.length)} slots are drawn.`),
      legend(
        ...present.map((state) => [
          `key ${lookOf(state)}`,
          `${number(byState.get(state).length)} ${SLOT_STATES[state]}`,
        ]),
      ),
    ),
  );
}
