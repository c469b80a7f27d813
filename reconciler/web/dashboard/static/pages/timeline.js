// One row for each piece of work, on a common axis of time.

import { unlessNoLeader } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { amounts, count, duration, number, relative, words } from "../lib/format.js";
import { hiddenWork, jobHref, link, podHref } from "../lib/links.js";
import { badge, choice, empty, heading, legend, muted, searchBox, subline } from "../lib/parts.js";
import { flatten } from "./queue-tree.js";
import { bands, windowLane } from "./windows.js";

const HOUR = 3600;
const DAY = 24 * HOUR;
const STEPS = [15, 60, 300, 900, 1800, HOUR, 2 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 7 * DAY, 30 * DAY];
const STEPS_AHEAD = 5;
const GRACE_SECONDS = 60; // an end this close to the limit is not worth saying twice
const SPANS = [
  ["", "Fit the work"],
  ...[1, 6, 24, 168].map((n) => [`${n}`, `Next ${duration(n * HOUR)}`]),
];

export const title = () => "Timeline";

export async function load(api, { queue, search }) {
  const [timeline, calendar, root] = await Promise.all([
    api.own(["timeline"], { queue, search }).catch(unlessNoLeader),
    api.own(["calendar"]).catch(unlessNoLeader),
    api.partition(["queues"]),
  ]);
  return {
    timeline: timeline && { ...timeline, windows: calendar?.items ?? [] },
    queues: flatten(root).map((each) => each.path),
  };
}

export function view({ timeline, queues }, { query }) {
  return [
    heading("Timeline"),
    h(
      "section.card",
      h(
        "div.toolbar",
        searchBox("Search name, queue or user", query),
        choice("Queue", "queue", query, [["", "Any queue"], ...queues.map((path) => [path, path])]),
        choice("Span", "hours", query, SPANS),
        legend(
          ["key span good", "running"],
          ["key span info", "backfilled"],
          ["key span held", "reserved"],
          ["key span warn", "expected"],
          ["key span plain slack", "up to its limit"],
          ["key tick", "starts by"],
        ),
      ),
      content(timeline, Number(query.hours) * HOUR, query.search || query.queue),
      timeline && Object.entries(timeline.others).map(([state, sum]) => sumOfOthers(state, sum)),
    ),
  ];
}

function sumOfOthers(state, { count: jobs, resources }) {
  const text = `Other namespaces, ${state}: ${count(jobs, "job")}, ${amounts(resources)}`;
  return jobs > 0 && h("p.muted", text);
}

function content(timeline, span, filtered) {
  if (!timeline) return empty("No leader answered", "The timeline is back as soon as one leads.");
  const { now, running, runningCount, waiting, waitingCount, windows } = timeline;
  if (!runningCount && !waitingCount && (filtered || !windows.length)) {
    return empty(`Nothing ${filtered ? "that matches " : ""}runs or waits for room`);
  }
  const axis = axisOf(timeline, span);
  const byStart = (a, b) => (a.expectedStart ?? Infinity) - (b.expectedStart ?? Infinity) || 0;
  const reserved = waiting.filter((work) => work.reserved).sort(byStart);
  const starts = reserved.map((work) => work.expectedStart).filter(Boolean);
  const guides = [
    bands(windows, axis),
    axis.mark("guide.now", now),
    [...new Set(starts)].map((start) => axis.mark("guide.start", start)),
  ];
  const part = (name, list, describe, unlisted) =>
    (list.length > 0 || unlisted > 0) &&
    h(
      "section",
      { "aria-label": name },
      h("h3", name),
      list.map((work) => lane(work, describe(work, axis, now), guides)),
      unlisted > 0 && h("p.muted", `and ${number(unlisted)} more`),
    );
  const unreserved = waiting.filter((work) => !work.reserved).sort(byStart);
  return h(
    "div.timeline",
    h("div.lane.axis", { "aria-hidden": "true" }, h("div"), h("div.track", axis.labels)),
    windows.length > 0 &&
      h(
        "section",
        { "aria-label": "Calendar" },
        h("h3", "Calendar"),
        windows.map((each) => windowLane(each, axis, now)),
      ),
    part("Reserved", reserved, describeWaiting, 0),
    part("Expected", unreserved, describeWaiting, waitingCount - waiting.length),
    part("Running", running, describeRunning, runningCount - running.length),
  );
}

const runOf = (work) => work.expectedSeconds ?? work.limitSeconds;

/** One step of the past, and enough future for each start, the first ends and near windows. */
function axisOf({ now, running, waiting, windows }, span) {
  const starts = waiting.filter((work) => work.expectedStart);
  const ends = starts.length
    ? starts.map(({ expectedStart: start, ...work }) => start + Math.min(runOf(work), start - now))
    : running.map((work) => work.expectedEnd);
  for (const { start, end } of windows) {
    if (start < now + DAY) ends.push(Math.min(end, start + DAY));
  }
  const ahead = span > 0 ? span : Math.max(60, ...ends.map((end) => end - now));
  const step = STEPS.find((each) => each * STEPS_AHEAD >= ahead) ?? STEPS.at(-1);
  const steps = Math.min(STEPS_AHEAD, Math.ceil(ahead / step));
  const [from, to] = [now - step, now + steps * step];
  const share = (time) => (100 * (Math.min(Math.max(time, from), to) - from)) / (to - from);
  const mark = (look, time, text) =>
    time <= to && h(`span.${look}`, { style: `left: ${share(time)}%` }, text);
  const bar = (look, start, end) => {
    const style = `left: ${share(start)}%; width: ${share(end) - share(start)}%`;
    return end > start && start < to && h("span.span", { class: look, style });
  };
  const labels = Array.from({ length: steps }, (_, index) =>
    mark("label", now + index * step, index ? `+${duration(index * step)}` : "now"),
  );
  return { mark, bar, labels, to };
}

function describeRunning(work, axis, now) {
  const { started, expectedEnd: end, endsBy, backfilledBefore: holder } = work;
  const tone = holder ? "info" : "good";
  const guess =
    end && !(endsBy && endsBy - end <= GRACE_SECONDS) && `expected to end ${relative(end, now)}`;
  const limit = endsBy && `ends ${relative(endsBy, now)} at the latest`;
  return {
    note: [
      holder && [badge("backfilled", "info"), " ahead of ", workLink(holder), " · "],
      !holder && work.awaited && [badge("waited for", "held"), " "],
      [guess, limit].filter(Boolean).join(", ") || "no end is known",
    ],
    bars: [
      axis.bar(tone, started, end ?? now),
      end ? axis.bar(`${tone} slack`, end, endsBy) : axis.bar(`${tone} open`, now, Infinity),
    ],
  };
}

function describeWaiting(work, axis, now) {
  const { expectedStart: start, startsBy, limitSeconds: limit } = work;
  const requeue = work.job?.requeue;
  const [tone, run] = [work.reserved ? "held" : "warn", runOf(work)];
  return {
    note: [
      requeue && [badge(words(requeue.reason).toLowerCase()), ` ${relative(requeue.at, now)} · `],
      start ? `expected to start ${soon(start, now)}` : `no start is known: ${work.startUnknown}`,
      startsBy && `, and ${soon(startsBy, now)} at the latest`,
    ],
    bars: [
      axis.bar("plain wait", work.submitted, start ?? Infinity),
      start && axis.bar(run ? tone : `${tone} open`, start, start + (run ?? Infinity)),
      start && limit && axis.bar(`${tone} slack`, start + run, start + limit),
      startsBy && axis.mark("promise", startsBy),
    ],
  };
}

const soon = (time, now) => (time - now < 1 ? "now" : relative(time, now));

/** Outside a gang, each pod waits on its own. */
function workLink({ namespace, pod, job, gang }) {
  if (!namespace) return hiddenWork();
  const isOneOfMany = gang === false && job?.pods.pending > 1;
  return job && !isOneOfMany ? link(jobHref(job), job.ref) : link(podHref(namespace, pod), pod);
}

function lane(work, { note, bars }, guides) {
  return h(
    "div.lane",
    { key: `${work.namespace}/${work.pod}` },
    h(
      "div",
      h("div.name", workLink(work), " ", muted(work.namespace)),
      subline([count(work.pods, "pod"), amounts(work.resources)].filter(Boolean).join(" · ")),
    ),
    h("div", h("div.track", { "aria-hidden": "true" }, bars, guides), subline(note)),
  );
}
