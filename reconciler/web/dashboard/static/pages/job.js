import { h } from "../lib/dom.js";
import { amounts, duration, number, words } from "../lib/format.js";
import { hiddenWork, jobHref, jobsHref, link, nodeLink, podHref } from "../lib/links.js";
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
import { queueOf } from "./jobs.js";
import { podCell } from "./pod.js";
import { reservationCard } from "./reservations.js";
import { requeueVerb, storyHref } from "./story.js";

const PAGE_SIZE = 100;
const STEP_TONES = { Submitted: "plain", Started: "good", Resumed: "good", PodFailed: "bad" };

export const title = (_namespace, name) => name;
export const titleOf = ({ job }) => job.name;

export async function load(api, query, namespace, name) {
  const page = { uid: query.uid, offset: offsetOf(query), limit: PAGE_SIZE };
  const job = await api.own(["jobs", namespace, query.workload || name], page);
  const pod = job.reason !== "ApplicationRejected" && !job.finished && job.waitingPod;
  // The pod may have just gone, or the leader may be away. The job's own reason then shows.
  const why = pod && (await api.own(["explain", namespace, pod]).catch(() => null));
  return { job, why: why?.state === "waiting" ? why : null };
}

export function view({ job, why }, { query, overview: { now } }) {
  return [
    heading(job.name, {
      above: [link("#/jobs", "Jobs"), link(jobsHref({ namespace: job.namespace }), job.namespace)],
      beside: stateBadge(job.state),
    }),
    h(
      "section.card",
      facts([
        ["Kind", job.kind !== "Application" && job.kind],
        ["Name in commands", job.ref !== job.name && h("code", job.ref)],
        ["Application id", job.application !== job.name && job.application],
        ["Queue", queueOf(job)],
        ["User", job.user],
        ["Submitted", moment(job.submitted, now)],
        ["Started", job.started && moment(job.started, now)],
        ["Finished", job.finished && moment(job.finished, now)],
        ["Time limit", job.timeLimit && duration(job.timeLimit)],
        ["Ends by", job.endsBy && moment(job.endsBy, now)],
        ["In use", amounts(job.used)],
        ["Whole size", amounts(job.size) !== amounts(job.used) && amounts(job.size)],
      ]),
    ),
    job.requeue && requeueNotice(job, now),
    why
      ? explanation(why, now, job.gang ? "Why it waits" : `Why ${why.pod} waits`)
      : job.reason &&
        notice(
          job.finished || job.reason === job.state ? toneOf(job.state) : "warn",
          h("strong", `${words(job.reason)}. `),
          job.message,
        ),
    job.warnings.map(({ pod, message }) =>
      notice("warn", link(podHref(job.namespace, pod), pod), `: ${message}`),
    ),
    job.groups.length > 0 && gangCard(job, now),
    job.reservation && reservationCard(job.reservation, now),
    card(
      `Pods (${number(job.memberCount)})`,
      job.memberCount
        ? members(job, now)
        : empty("No pods", job.application ? "They have all been deleted." : "It has none now."),
      pager(query, PAGE_SIZE, job.memberCount),
    ),
    card("History", history(job.steps, now), h("p", link(storyHref(job), "Its waits and runs"))),
  ];
}

function requeueNotice({ state, requeue: { at, count, reason, message, forJob, lost } }, now) {
  const often = count > 1 ? ` ${number(count)} times, last ` : " ";
  const other = forJob?.name ? link(jobHref(forJob), forJob.name) : hiddenWork();
  return notice(
    lost ? "bad" : state === "Waiting" ? "warn" : "plain",
    h("strong", count > 1 && !lost ? "Requeued" : requeueVerb(reason, lost), often, moment(at, now), ". "),
    `${message}.`,
    forJob && [" It made way for ", other, "."],
  );
}

function members({ members, gang }, now) {
  const where = (pod) =>
    nodeLink(pod.node) || (pod.reason && !pod.placeholder ? muted(words(pod.reason)) : nothing());
  const columns = [
    ["Pod", podCell, "wide"],
    ["State", (pod) => [badge(pod.status), pod.earlier && subline("an earlier try")]],
    gang && ["Group", (pod) => pod.group || nothing(), "unbroken"],
    ["Node or reason", where, "unbroken"],
    ["Requests", (pod) => amounts(pod.resources) || nothing(), "unbroken"],
    ["Created", (pod) => moment(pod.created, now), "unbroken"],
  ];
  return table(columns.filter(Boolean), members, (pod) => pod.uid);
}

function history(steps, now) {
  const item = ({ step, time, message }) =>
    h(
      "li",
      badge(words(step), STEP_TONES[step] ?? (message ? "warn" : toneOf(step))),
      moment(time, now),
      h("span", message),
    );
  return h("ol.history", steps.map(item));
}
