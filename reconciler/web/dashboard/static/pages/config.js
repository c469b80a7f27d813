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
        findings(refused.errors),
      ),
    vanished.length > 0 &&
      notice(
        "warn",
        h("strong", `Deleted: ${vanished.join(", ")}.`),
        " The last good content still applies.",
      ),
    warnings.length > 0 &&
      notice("warn", h("strong", count(warnings.length, "warning")), findings(warnings)),
    h(
      "div.columns",
      refused && card("Refused", refusedFiles(refused)),
      card(
        "In force",
        inForce
          ? [
              muted(
                "Checksum ",
                h("code", { title: inForce.checksum }, inForce.checksum.slice(0, 12)),
              ),
              listing("Queues in force", inForce.queues),
            ]
          : empty("No valid config", "Nothing is scheduled until the errors are fixed."),
      ),
    ),
    settings.length > 0 && card("Other settings in force", keyValues(Object.fromEntries(settings))),
  ];
}

function findings(list) {
  return h(
    "ul.findings",
    list.map((finding) => h("li", finding.text)),
  );
}

function refusedFiles({ data, errors }) {
  const files = Object.entries(data).flatMap(([configMap, keys]) =>
    Object.entries(keys).map(([key, text]) => ({
      label: `${key} in ${configMap}`,
      text,
      faults: errors.filter((error) => error.source === key),
    })),
  );
  return files
    .sort((a, b) => b.faults.length - a.faults.length)
    .map(({ label, text, faults }) => [muted(label), listing(label, text, faults)]);
}

function listing(label, text, errors = []) {
  const faulty = new Set(errors.map((error) => error.line));
  const lines = text
    .trimEnd()
    .split(/\r?\n/)
    .map((line, index) => h(faulty.has(index + 1) ? "mark" : "span", `${line}\n`));
  return h("pre.listing", { tabindex: 0, role: "group", "aria-label": label }, lines);
}
