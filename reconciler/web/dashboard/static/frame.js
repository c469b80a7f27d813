// What surrounds a page, or stands in for it: navigation, freshness, warnings and the token form.

import { token } from "./lib/api.js";
import { h } from "./lib/dom.js";
import { number } from "./lib/format.js";
import { link } from "./lib/links.js";
import { badge, empty, notice } from "./lib/parts.js";
import { href } from "./lib/route.js";

const LONGEST_TOKEN = 32000;
const SECTIONS = {
  queues: "Queues",
  jobs: "Jobs",
  timeline: "Timeline",
  nodes: "Nodes",
  history: "History",
  usage: "Usage",
  config: "Config",
};

const WITH_WORK = ["jobs", "timeline"];
const MOST_NAMED = 5;

function some(names) {
  const more = names.length > MOST_NAMED ? ` and ${number(names.length - MOST_NAMED)} more` : "";
  return names.slice(0, MOST_NAMED).join(", ") + more;
}

const sentence = (error) => `${error.message.replace(/\.$/, "")}.`;

export function sections(current) {
  return Object.entries(SECTIONS).map(([name, text]) =>
    h("a", { href: href([name]), "aria-current": name === current && "page" }, text),
  );
}

export function freshness({ data, error, loaded, overview, paused }, actions) {
  const title = overview && `Version ${overview.version}, answered by ${overview.replica}`;
  const time = loaded?.toLocaleTimeString();
  const [text, tone] = error ? ["Stale", "bad"] : paused ? ["Paused", "warn"] : ["Live", "good"];
  return [
    data && h("span", { title }, badge(text, tone), " ", h("time", time)),
    overview && h("button", { onclick: actions.togglePause }, paused ? "Resume" : "Pause"),
    overview?.viewer.user && h("span.muted", overview.viewer.user),
    token.get() && h("button", { onclick: actions.forgetToken }, "Forget token"),
  ];
}

export function banners({ data, error, loaded, overview, paused }, section) {
  const stale = data && error;
  return [
    stale &&
      notice(
        "bad",
        h("strong", sentence(error)),
        ` This is how things stood at ${loaded.toLocaleTimeString()}.`,
        !paused && " The page keeps trying.",
      ),
    !stale &&
      overview?.leading === false &&
      notice(
        "warn",
        h("strong", "No leader answered."),
        " This is a standby's view, without reservations or reasons for waiting.",
      ),
    overview?.viewer.namespaces &&
      WITH_WORK.includes(section) &&
      notice(
        "plain",
        `You see the work in ${some(overview.viewer.namespaces)}. `,
        "That of other namespaces counts in the totals.",
      ),
    overview?.bindingPaused &&
      notice(
        "warn",
        h("strong", "Scheduling is paused."),
        " No pod is bound while ",
        h("code", "reconciler.pauseBinding"),
        " is true in the config.",
      ),
    overview?.configValid === false &&
      section !== "config" &&
      notice(
        "warn",
        h("strong", "The latest config was refused. "),
        link(href(["config"]), "See its errors"),
      ),
  ];
}

export function failure(error, section) {
  const back = link(href([section ?? "queues"]), `Go to the ${section ?? "queues"}`);
  const content =
    error.status === 404
      ? empty("Not found", sentence(error), " ", back)
      : empty("This page could not be loaded", sentence(error));
  return h("section.card", { role: "alert" }, content);
}

export function tokenForm(error, actions) {
  const onsubmit = (event) => {
    event.preventDefault();
    actions.useToken(event.target.elements.token.value.trim().split(/\s+/).at(-1));
  };
  return h(
    "form.card.token",
    { onsubmit },
    h("h1", "Sign in"),
    h("p", "You see the work of the namespaces in which you may list pods. To get a token:"),
    h("pre", "kubectl gang token"),
    h("p", "Or run ", h("code", "kubectl gang dashboard"), ", which signs you in by itself."),
    (token.get() || error.status === 403) &&
      h("div.notice.bad", { role: "alert" }, sentence(error)),
    h("label", { for: "token" }, "Token"),
    h("input", {
      id: "token",
      type: "password",
      autocomplete: "off",
      required: true,
      pattern: String.raw`\s*([Bb]earer\s+)?[!-~]{1,${LONGEST_TOKEN}}\s*`,
      title: `A token is one word of at most ${number(LONGEST_TOKEN)} ASCII characters.`,
    }),
    h("button.primary", "Continue"),
    h("p.muted", "The token is kept for this tab only, and sent only to the scheduler."),
  );
}
