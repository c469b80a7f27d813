import { h } from "./dom.js";
import { href } from "./route.js";

export const jobsHref = (filters) => href(["jobs"], filters);
export const nodeHref = (name, query) => href(["nodes", name], query);

/** The UID keeps a link with its job when a namesake comes. */
export const jobHref = ({ namespace, name, uid }) => href(["jobs", namespace, name], { uid });
export const podHref = (namespace, name) => href(["pods", namespace, name]);

export const link = (target, ...content) => h("a", { href: target }, content);
export const jobLink = (job) => job && link(jobHref(job), job.name);
export const nodeLink = (name) => name && link(nodeHref(name), name);
export const queueLink = (path, text = path) => path && link(href(["queues", path]), text);

/** For a record with no namespace, which is about work that the user may not see. */
export const hiddenWork = () => h("span.muted", "another namespace's work");

/** Tells the rows of a list apart. Hidden work has only its place. */
export function workKey(work, list) {
  return work.namespace ? `${work.namespace}/${work.application}/${work.pod}` : list.indexOf(work);
}

/** A reservation's owner, or an entry of a line: a whole gang, or one pod. */
export function workLink({ namespace, job, pod }) {
  if (!namespace) return hiddenWork();
  return job
    ? link(jobHref(job), `${namespace}/${job.name}`)
    : link(podHref(namespace, pod), `${namespace}/${pod}`);
}
