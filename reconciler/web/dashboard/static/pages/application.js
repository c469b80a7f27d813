import { h } from "../lib/dom.js";
import { amounts, number, words } from "../lib/format.js";
import { applicationsHref, link, nodeLink, podHref, queueLink } from "../lib/links.js";
import {
  badge,
  card,
  empty,
  facts,
  heading,
  keyValues,
  moment,
  nothing,
  notice,
  offsetOf,
  pager,
  table,
} from "../lib/parts.js";
import { explanation } from "./explanation.js";
import { gangCard } from "./gang.js";
import { reservationCard } from "./reservations.js";

const PAGE_SIZE = 100;

export const title = (_namespace, id) => id;

export async function load(api, query, namespace, id) {
  const page = { variant: query.variant, offset: offsetOf(query), limit: PAGE_SIZE };
  const app = await api.own(["applications", namespace, id], page);
  const waiting = app.members.find((pod) => pod.state === "waiting" && !pod.placeholder);
  // The pod may have just gone, or the leader may be away. The application's own reason then shows.
  const why = waiting && (await api.own(["explain", namespace, waiting.name]).catch(() => null));
  return { app, why: why?.state === "waiting" ? why : null };
}

export function view({ app, why }, { query, overview: { now } }) {
  const ended = ["Failed", "Rejected"].includes(app.state);
  return [
    heading(app.id, {
      above: [
        link("#/applications", "Applications"),
        link(applicationsHref({ namespace: app.namespace }), app.namespace),
      ],
      beside: badge(app.state),
    }),
    h(
      "section.card",
      facts([
        ["Queue", app.state !== "Rejected" && queueLink(app.queue)],
        ["User", app.user],
        ["Submitted", moment(app.submitted, now)],
        ["Finished", app.finished && moment(app.finished, now)],
        ["In use", amounts(app.used)],
        ["Waiting for", amounts(app.pending)],
      ]),
    ),
    why && !ended
      ? explanation(why, now, app.gang ? "Why it waits" : `Why ${why.pod} waits`)
      : app.reason &&
        notice(ended ? "bad" : "warn", h("strong", `${words(app.reason)}. `), app.message),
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

function members({ members, namespace, gang }, now) {
  const where = (pod) =>
    pod.state === "waiting" && !pod.placeholder
      ? link(
          podHref(namespace, pod.name),
          pod.reason ? `Why: ${words(pod.reason).toLowerCase()}` : "Why?",
        )
      : nodeLink(pod.node) || nothing();
  const columns = [
    [
      "Pod and its tags",
      (pod) => h("details", h("summary", pod.name), keyValues(pod.tags)),
      "wide",
    ],
    ["State", (pod) => badge(pod.placeholder && pod.state === "bound" ? "placeholder" : pod.state)],
    gang && ["Group", (pod) => pod.group || nothing(), "unbroken"],
    ["Node", where, "unbroken"],
    ["Requests", (pod) => amounts(pod.resources) || nothing(), "unbroken"],
    ["Created", (pod) => moment(pod.created, now), "unbroken"],
  ];
  return table(columns.filter(Boolean), members, (pod) => pod.uid);
}

function history(log, now) {
  return h(
    "ol.history",
    log.map(({ state, time }) => h("li", badge(state), " ", moment(time, now))),
  );
}
