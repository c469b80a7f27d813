// A page has `title(...names)`, `load(api, query, ...names)` and `view(data, context)`, where the
// names are the parts of its path after the first. `titleOf(data)` may give a better title.

import { ApiError } from "../lib/api.js";
import * as config from "./config.js";
import * as history from "./history.js";
import * as job from "./job.js";
import * as jobs from "./jobs.js";
import * as node from "./node.js";
import * as nodes from "./nodes.js";
import * as pod from "./pod.js";
import * as queue from "./queue.js";
import * as queues from "./queues.js";
import * as story from "./story.js";
import * as timeline from "./timeline.js";
import * as usage from "./usage.js";

const PAGES = [
  [/^(?:queues\/?)?$/, "queues", queues],
  [/^queues\/([^/]+)$/, "queues", queue],
  [/^(?:jobs|applications)\/?$/, "jobs", jobs],
  [/^(?:jobs|applications)\/([^/]+)\/([^/]+)$/, "jobs", job],
  [/^pods\/([^/]+)\/([^/]+)$/, "jobs", pod],
  [/^timeline\/?$/, "timeline", timeline],
  [/^nodes\/?$/, "nodes", nodes],
  [/^nodes\/([^/]+)$/, "nodes", node],
  [/^history\/?$/, "history", history],
  [/^history\/([^/]+)\/([^/]+)$/, "history", story],
  [/^usage\/?$/, "usage", usage],
  [/^config\/?$/, "config", config],
];

const unknown = {
  title: () => "Not found",
  load: () => Promise.reject(new ApiError(404, "The dashboard has no such page")),
};

export function pageAt(path) {
  for (const [pattern, section, page] of PAGES) {
    const match = pattern.exec(path);
    if (match) return { page, section, names: match.slice(1).map(decode) };
  }
  return { page: unknown, section: null, names: [] };
}

/** Unlike decodeURIComponent, this takes a stray % as it stands. */
function decode(text) {
  return new URLSearchParams(`_=${text.replace(/[+&]/g, encodeURIComponent)}`).get("_");
}
