import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { card, empty, heading, keyValues, muted, notice } from "../lib/parts.js";

export const title = () => "Config";
export const load = (api) => api.own(["config"]);

export function view({ inForce, refused, warnings, vanished }) {
  const settings = Object.entries(inForce?.data ?? {}).filter(
    ([, text]) => text !== inForce.queues,
  );
  return [
    heading("Config"),
    refused &&
      notice(
        "bad",
        h(
          "strong",
          `The latest config was refused, with ${count(refused.errors.length, "error")}.`,
        ),
        inForce && " The last good one stays in force.",
        findings(refused.errors, "Refused"),
      ),
    vanished.length > 0 &&
      notice(
        "warn",
        h("strong", `Deleted: ${vanished.join(", ")}.`),
        " The last good content still applies.",
      ),
    warnings.length > 0 &&
      notice(
        "warn",
        h("strong", count(warnings.length, "warning")),
        findings(warnings, refused ? "Refused" : "In force"),
      ),
    h(
      "div.columns",
      refused && card("Refused", refusedFiles(refused, warnings)),
      card(
        "In force",
        inForce
          ? [
              muted(
                "Checksum ",
                h("code", { title: inForce.checksum }, inForce.checksum.slice(0, 12)),
              ),
              listing("Queues in force", inForce.queues, refused ? [] : warnings),
            ]
          : empty("No valid config", "Nothing is scheduled until the errors are fixed."),
      ),
    ),
    settings.length > 0 && card("Other settings in force", keyValues(Object.fromEntries(settings))),
  ];
}

function findings(list, cardName) {
  const item = ({ text, line }) => {
    const onclick = () => {
      const marked = document.querySelector(`[aria-label="${cardName}"] [data-line="${line}"]`);
      marked?.focus({ preventScroll: true });
      marked?.scrollIntoView({ block: "center" });
    };
    return h("li", text, " ", line && h("button.inline-link", { onclick }, `Go to line ${line}`));
  };
  return h("ul.findings", list.map(item));
}

function refusedFiles({ data, errors }, warnings) {
  // Of two ConfigMaps with one key, the later counts.
  const holder = (key) => Object.keys(data).findLast((name) => Object.hasOwn(data[name], key));
  const files = Object.entries(data).flatMap(([configMap, keys]) =>
    Object.entries(keys).map(([key, text]) => ({
      label: `${key} in ${configMap}`,
      text,
      faults: [...errors, ...warnings].filter(
        (finding) => finding.source === key && holder(key) === configMap,
      ),
    })),
  );
  if (!files.length) return muted("It has no text that can be read.");
  return files
    .sort((a, b) => b.faults.length - a.faults.length)
    .map(({ label, text, faults }) => [muted(label), listing(label, text, faults)]);
}

function listing(label, text, errors = []) {
  const texts = text.trimEnd().split(/\r?\n/);
  const faulty = new Set(errors.map((error) => error.line));
  // A parser can stop past the last line that has anything on it.
  while (texts.length < Math.max(...faulty)) texts.push("");
  const lines = texts.map((line, index) =>
    faulty.has(index + 1)
      ? h("mark", { "data-line": index + 1, tabindex: -1 }, `${line}\n`)
      : h("span", `${line}\n`),
  );
  return h("pre.listing", { tabindex: 0, role: "group", "aria-label": label }, lines);
}
