// The calendar's windows on the timeline: a row for each, and a band across all other rows.

import { h } from "../lib/dom.js";
import { amounts, count, duration, number, relative } from "../lib/format.js";
import { jobLink, queueLink } from "../lib/links.js";
import { subline } from "../lib/parts.js";

const MOST_OPENINGS = 60; // of one window that repeats
const MOST_NAMED = 5;

const toneOf = ({ queues }) => (queues.length ? "info" : "bad");
const listed = (items) => items.map((each, index) => [index > 0 && ", ", each]);

function spans(window, look, axis) {
  const { start, end, every } = window;
  const repeats = every ? Math.max(0, Math.floor((axis.to - start) / every)) : 0;
  return Array.from({ length: Math.min(repeats + 1, MOST_OPENINGS) }, (_, index) =>
    axis.bar(`${toneOf(window)} ${look}`, start + index * every, end + index * every),
  );
}

export const bands = (windows, axis) => windows.map((each) => spans(each, "band", axis));

export function windowLane(window, axis, now) {
  const { name, nodes, resources } = window;
  return h(
    "div.lane",
    { key: name },
    h(
      "div",
      h("div.name", name),
      subline([count(nodes.length, "node"), amounts(resources)].filter(Boolean).join(" · ")),
    ),
    h(
      "div",
      h("div.track", { "aria-hidden": "true" }, spans(window, "window", axis)),
      subline(terms(window, now), inTheWay(window)),
    ),
  );
}

function terms({ queues, isOpen, start, end, every }, now) {
  return [
    queues.length ? ["booked for ", listed(queues.map((path) => queueLink(path)))] : "maintenance",
    isOpen
      ? `, open, and closes ${relative(end, now)}`
      : `, opens ${relative(start, now)} for ${duration(end - start)}`,
    every && `, every ${duration(every)}`,
  ];
}

function inTheWay({ inTheWay: jobs, othersInTheWay, evict }) {
  const named = jobs.slice(0, MOST_NAMED).map(jobLink);
  const rest = jobs.length - named.length + othersInTheWay;
  if (rest > 0) named.push(named.length ? `and ${number(rest)} more` : count(rest, "job"));
  return named.length > 0 && [evict ? " · it will evict " : " · in its way: ", listed(named)];
}
