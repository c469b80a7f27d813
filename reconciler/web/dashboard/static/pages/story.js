// One job of the history: what it waited for, where it ran, and for whom it made way.

import { ApiError } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, duration, number, resourceName, resourcesIn, words } from "../lib/format.js";
import { hiddenWork, jobHref, link, nodeLink, queueLink } from "../lib/links.js";
import { badge, card, facts, heading, moment, stateBadge } from "../lib/parts.js";
import { href } from "../lib/route.js";

export const storyHref = ({ namespace, uid }) => href(["history", namespace, uid]);
export const seconds = (time) => Date.parse(time) / 1000;

/** The seconds with no pod bound, up to its end, and those with some. */
export function waitedAndRan(story, now) {
  const end = story.end ? seconds(story.end) : now;
  const ran = (story.runs ?? [])
    .filter((run) => run.start)
    .reduce((sum, run) => sum + (run.end ? seconds(run.end) : end) - seconds(run.start), 0);
  return [end - seconds(story.submit) - ran, ran];
}

/** Pairs of a reason and its seconds, the longest first. */
export function byReason(runs) {
  const sums = new Map();
  for (const [reason, waited] of runs.flatMap((run) => Object.entries(run.waited ?? {}))) {
    sums.set(reason, (sums.get(reason) ?? 0) + waited);
  }
  return [...sums].sort((a, b) => b[1] - a[1]);
}

/** The most that it held, or else what it asked for. Stories have quantities as pods do. */
export function sizeOf({ members, resources, roles = [] }) {
  const describe = (quantities) =>
    resourcesIn(quantities)
      .filter((name) => name !== "pods")
      .map((name) => quantities[name] + (name === "memory" ? "" : `\u00a0${resourceName(name)}`))
      .join(" · ");
  if (members) return describe(resources);
  return roles
    .filter((role) => role.waiting)
    .map((role) => (role.waiting > 1 ? `${number(role.waiting)} × ` : "") + describe(role.requests))
    .join(", ");
}

export const title = () => "History";
export const titleOf = ({ story }) => story.name;

export async function load(api, _query, namespace, uid) {
  const { items, now } = await api.own(["history"], { namespace, uid });
  if (!items.length) throw new ApiError(404, `The history has no such job in ${namespace}`);
  return { story: items[0], now: seconds(now) };
}

export function view({ story, now }) {
  const [waited, ran] = waitedAndRan(story, now);
  const others = (filter, text) => link(href(["history"], filter), text);
  return [
    heading(story.name, {
      above: [link("#/history", "History"), others({ namespace: story.namespace }, story.namespace)],
      beside: stateBadge(story.state),
    }),
    h(
      "section.card",
      facts([
        ["Kind", story.kind],
        ["Queue", queueLink(story.queue)],
        ["User", others({ user: story.user }, story.user)],
        ["Size", sizeOf(story)],
        ["Waited", duration(waited)],
        ["Ran", story.start && duration(ran)],
        ["Time limit", story.limit && duration(story.limit)],
        ["Now", !story.end && link(jobHref(story.key ? { ...story, uid: "" } : story), "Its pods")],
      ]),
    ),
    card(
      "Story",
      h(
        "ol.history",
        steps(story, now).map(({ time, mark, text }) =>
          h("li", mark, moment(time, now), h("span", text)),
        ),
      ),
      story.partial && h("p.muted", "Some details were not kept."),
    ),
  ];
}

function steps(story, now) {
  const end = story.end ? seconds(story.end) : now;
  const requeues = [...(story.requeues ?? [])];
  let idleFrom = seconds(story.submit);
  const all = [{ time: idleFrom, mark: badge("Submitted"), text: `by ${story.user}` }];
  for (const run of story.runs ?? []) {
    const start = run.start ? seconds(run.start) : end;
    if (start - idleFrom >= 1) {
      all.push({ time: idleFrom, mark: badge("Waited", "warn"), text: wait(run, start - idleFrom) });
    }
    if (!run.start) break;
    idleFrom = run.end ? seconds(run.end) : end;
    all.push({ time: start, mark: badge("Ran", "good"), text: place(run, idleFrom - start) });
    while (requeues.length && seconds(requeues[0].at) <= idleFrom) {
      all.push(requeueStep(requeues.shift()));
    }
  }
  all.push(...requeues.map(requeueStep));
  if (story.end) all.push({ time: end, mark: stateBadge(story.state), text: story.message });
  return all;
}

function wait(run, length) {
  const reasons = byReason([run]).map(([reason, each]) => `${words(reason)} ${duration(each)}`);
  return duration(length) + (reasons.length ? `: ${reasons.join(", ")}` : "");
}

function place({ members = [], nodes = [], nodeCount = 0, models }, length) {
  const pods = members.reduce((sum, each) => sum + each, 0);
  return [
    `${duration(length)} with ${count(pods, "pod")} on `,
    nodes.map((name, index) => [index > 0 && ", ", nodeLink(name)]),
    nodeCount > nodes.length && ` and ${number(nodeCount - nodes.length)} more`,
    models && ` (${models.join(", ")})`,
  ];
}

export const requeueVerb = (reason, lost) =>
  lost ? "Evicted" : reason === "Moved" ? "Moved" : "Requeued";

function requeueStep({ at, reason, note, by, pods = 0, whole, lost }) {
  const filters = by && { namespace: by.namespace, search: by.name, days: "all" };
  const other = by?.namespace
    ? link(href(["history"], filters), `${by.namespace}/${by.name}`)
    : hiddenWork();
  return {
    time: seconds(at),
    mark: badge(requeueVerb(reason, lost), lost ? "bad" : "held"),
    text: [
      !whole && `${count(pods, "pod")} of it. `,
      `${note ?? reason}.`,
      by && [" It made way for ", other, "."],
    ],
  };
}
