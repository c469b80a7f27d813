import { h } from "../lib/dom.js";
import { amounts } from "../lib/format.js";
import { applicationHref, link, nodeLink, queueLink } from "../lib/links.js";
import { badge, facts, heading } from "../lib/parts.js";
import { explanation } from "./explanation.js";
import { timeoutText } from "./gang.js";
import { reservationCard } from "./reservations.js";

export const title = (_namespace, name) => name;
export const load = (api, _query, namespace, name) => api.own(["explain", namespace, name]);

export function view(pod, { overview: { now } }) {
  const { application: app, namespace } = pod;
  const appLink = app && link(applicationHref({ namespace, ...app }), app.id);
  const waits = pod.state === "waiting";
  return [
    heading(pod.pod, {
      above: [link("#/applications", "Applications"), appLink],
      beside: badge(pod.state),
      below: !waits && pod.message,
    }),
    h(
      "section.card",
      facts([
        ["Namespace", namespace],
        ["Application", appLink],
        ["Queue", queueLink(app?.queue)],
        ["User", app?.user],
        ["Node", nodeLink(pod.node)],
        ["Requests", !waits && amounts(pod.asks ?? {})],
        ["Gang", pod.timeout && timeoutText(pod.timeout, now)],
      ]),
    ),
    waits && explanation(pod, now, "Why it waits"),
    pod.reservation && reservationCard(pod.reservation, now),
  ];
}
