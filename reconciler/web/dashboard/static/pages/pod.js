import { h } from "../lib/dom.js";
import { amounts, words } from "../lib/format.js";
import { jobLink, link, nodeLink, podHref, queueLink } from "../lib/links.js";
import { badge, card, facts, heading, keyValues, moment, notice } from "../lib/parts.js";
import { explanation } from "./explanation.js";
import { timeoutText } from "./gang.js";
import { reservationCard } from "./reservations.js";

export const title = (_namespace, name) => name;

export async function load(api, _query, namespace, name) {
  const pod = await api.own(["pods", namespace, name]);
  const open = pod.application && ["waiting", "bound"].includes(pod.status);
  // Only the leader can explain, and there is none during a failover.
  return { pod, why: open && (await api.own(["explain", namespace, name]).catch(() => null)) };
}

export function view({ pod, why }, { overview: { now } }) {
  const { application: app, job, namespace } = pod;
  const rejected = pod.status === "rejected";
  return [
    heading(pod.name, {
      above: [link("#/jobs", "Jobs"), jobLink(job)],
      beside: badge(why?.state === "binding" ? "binding" : pod.status),
      below: app ? why?.state === "binding" && why.message : "It belongs to another scheduler.",
    }),
    h(
      "section.card",
      facts([
        ["Namespace", namespace],
        ["Job", jobLink(job)],
        ["Queue", !rejected && queueLink(app?.queue)],
        ["User", app?.user],
        ["Node", nodeLink(pod.node ?? why?.node)],
        ["Requests", amounts(pod.resources)],
        ["Created", moment(pod.created, now)],
        ["Gang", why?.timeout && timeoutText(why.timeout, now, Boolean(pod.node))],
      ]),
    ),
    why?.state === "waiting"
      ? explanation(why, now, "Why it waits")
      : pod.reason &&
        notice(
          pod.status === "waiting" ? "warn" : "bad",
          h("strong", `${words(pod.reason)}. `),
          pod.message,
        ),
    pod.warnings.map((text) => notice("warn", text)),
    why?.reservation && reservationCard(why.reservation, now),
    card("Tags", keyValues(pod.tags)),
  ];
}

/** A pod in a table: a link to its page, and its tags in place. */
export function podCell({ namespace, name, tags }, text = name) {
  return h(
    "div.pod",
    link(podHref(namespace, name), text),
    h("details", h("summary", { "aria-label": `Tags of ${name}` }, "tags"), keyValues(tags)),
  );
}
