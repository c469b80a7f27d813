import { h } from "../lib/dom.js";
import { amounts, number, words } from "../lib/format.js";
import { applicationsHref, link, nodeLink, podHref, queueLink } from "../lib/links.js";
import {
  badge,
  card,
  empty,
  facts,
  heading,
  moment,
  muted,
  nothing,
  notice,
  offsetOf,
  pager,
  stateBadge,
  subline,
  table,
  toneOf,
} from "../lib/parts.js";
import { explanation } from "./explanation.js";
import { gangCard } from "./gang.js";
import { podCell } from "./pod.js";
import { reservationCard } from "./reservations.js";

const PAGE_SIZE = 100;

export const title = (_namespace, id) => id;
export const titleOf = ({ app }) => app.name;

export async function load(api, query, namespace, id) {
  const { variant, workload } = query;
  const page = { variant, workload, offset: offsetOf(query), limit: PAGE_SIZE };
  const app = await api.own(["applications", namespace, id], page);
  const pod = app.state !== "Rejected" && app.waitingPod;
  // The pod may have just gone, or the leader may be away. The application's own reason then shows.
  const why = pod && (await api.own(["explain", namespace, pod]).catch(() => null));
  return { app, why: why?.state === "waiting" ? why : null };
}

export function view({ app, why }, { query, overview: { now } }) {
  const ended = !["Accepted", "Running", "Completing", "Rejected"].includes(app.state);
  const holding = Object.values(app.pods).some(Boolean);
  const rejected = app.state === "Rejected";
  return [
    heading(app.name, {
      above: [
        link("#/applications", "Applications"),
        link(applicationsHref({ namespace: app.namespace }), app.namespace),
      ],
      beside: stateBadge(app.state),
    }),
    h(
      "section.card",
      facts([
        ["Kind", app.kind !== "Application" && app.kind],
        ["Application id", app.id !== app.name && app.id],
        ["Queue", !rejected && queueLink(app.queue)],
        ["User", app.user],
        ["Submitted", moment(app.submitted, now)],
        ["Started", app.started && moment(app.started, now)],
        ["Finished", app.finished ? moment(app.finished, now) : ended && !holding && unknown()],
        ["In use", amounts(app.used)],
        ["Waiting for", !rejected && amounts(app.pending)],
      ]),
    ),
    why
      ? explanation(why, now, app.gang ? "Why it waits" : `Why ${why.pod} waits`)
      : app.reason &&
        notice(
          app.reason === app.state ? toneOf(app.state) : "warn",
          h("strong", `${words(app.reason)}. `),
          app.message,
        ),
    app.warnings.map(({ pod, message }) =>
      notice("warn", link(podHref(app.namespace, pod), pod), `: ${message}`),
    ),
    app.groups.length > 0 && gangCard(app, now),
    app.reservation && reservationCard(app.reservation, now),
    card(
      `Pods (${number(app.memberCount)})`,
      app.memberCount ? members(app, now) : empty("No pods", "They have all been deleted."),
      pager(query, PAGE_SIZE, app.memberCount),
    ),
    app.stateLog.length > 0 && card("History", history(app.stateLog, now)),
  ];
}

function unknown() {
  return h("span.muted", { title: "It ended before this replica started." }, "time unknown");
}

function members({ members, gang }, now) {
  const where = (pod) =>
    nodeLink(pod.node) || (pod.reason && !pod.placeholder ? muted(words(pod.reason)) : nothing());
  const columns = [
    ["Pod", podCell, "wide"],
    ["State", (pod) => [badge(pod.status), pod.earlier && subline("an earlier run")]],
    gang && ["Group", (pod) => pod.group || nothing(), "unbroken"],
    ["Node or reason", where, "unbroken"],
    ["Requests", (pod) => amounts(pod.resources) || nothing(), "unbroken"],
    ["Created", (pod) => moment(pod.created, now), "unbroken"],
  ];
  return table(columns.filter(Boolean), members, (pod) => pod.uid);
}

function history(log, now) {
  return h(
    "ol.history",
    log.map(({ state, time }) =>
      h("li", stateBadge(state), " ", time ? moment(time, now) : unknown()),
    ),
  );
}
