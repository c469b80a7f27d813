import { h } from "./dom.js";
import { href } from "./route.js";

export const applicationsHref = (filters) => href(["applications"], filters);
export const nodeHref = (name, query) => href(["nodes", name], query);

export function applicationHref({ namespace, id, variant, workload }) {
  return href(["applications", namespace, id], { variant, workload });
}

export const podHref = (namespace, name) => href(["pods", namespace, name]);

export const link = (target, ...content) => h("a", { href: target }, content);
export const nodeLink = (name) => name && link(nodeHref(name), name);
export const queueLink = (path, text = path) => path && link(href(["queues", path]), text);

/** For a record with no namespace, which is about work that the user may not see. */
export const hiddenWork = () => h("span.muted", "another namespace's work");

/** Tells the rows of a list apart. Hidden work has only its place. */
export function workKey(work, list) {
  return work.namespace ? `${work.namespace}/${work.application}/${work.pod}` : list.indexOf(work);
}

/** A reservation's owner, or an entry of a line: a whole gang, or one pod. */
export function workLink({ namespace, application, variant, pod, gang }) {
  if (!namespace) return hiddenWork();
  return gang || !pod
    ? link(applicationHref({ namespace, id: application, variant }), `${namespace}/${application}`)
    : link(podHref(namespace, pod), `${namespace}/${pod}`);
}
