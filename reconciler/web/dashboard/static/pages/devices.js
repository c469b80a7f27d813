// A node's devices: what each is, and which claims have it.

import { h } from "../lib/dom.js";
import { byName, number } from "../lib/format.js";
import { hiddenWork, link, podHref } from "../lib/links.js";
import { badge, card, keyValues, nothing, offsetOf, pager, subline, table } from "../lib/parts.js";
import { taintText } from "./taints.js";

const PAGE_SIZE = 50;
const TONES = { free: "good", tainted: "warn", held: "held", allocated: "info", unusable: "bad" };
const idOf = ({ driver, pool, name }) => `${driver}/${pool}/${name}`;

export function deviceCard(devices, query) {
  const columns = [
    ["Device", name, "wide"],
    ["State", state],
    ["Classes", (device) => device.classes.join(", ") || nothing()],
    ["Capacity", capacity],
    ["Claims and their pods", claims],
  ];
  const sorted = devices.toSorted((a, b) => byName(idOf(a), idOf(b)));
  return card(
    `Devices (${number(devices.length)})`,
    table(columns, sorted.slice(offsetOf(query), offsetOf(query) + PAGE_SIZE), idOf),
    pager(query, PAGE_SIZE, devices.length),
  );
}

function name(device) {
  const attributes = Object.entries(device.attributes).map(([key, value]) => [key, `${value}`]);
  return [
    h(
      "div.pod",
      h("span", device.name),
      attributes.length > 0 &&
        h(
          "details",
          h("summary", { "aria-label": `Attributes of ${device.name}` }, "Attributes"),
          keyValues(Object.fromEntries(attributes)),
        ),
    ),
    subline(`${device.driver} · pool ${device.pool}`, !device.local && " · not only this node's"),
  ];
}

function state({ state, fault, taints, shareable, usable }) {
  const notes = [shareable && "shareable", fault, ...taints.map(taintText)].filter(Boolean);
  const shown = state === "free" && !usable ? "tainted" : state;
  return [badge(shown, TONES[shown]), notes.map((text) => subline(text))];
}

function capacity({ capacity, consumed }) {
  const lines = Object.entries(capacity).map(([key, all]) =>
    h("div", `${key} ${key in consumed ? `${consumed[key]} of ` : ""}${all}`),
  );
  return lines.length ? lines : nothing();
}

function claims({ claims }) {
  if (!claims.length) return nothing();
  return claims.map(({ namespace, name, adminAccess, pods }) => [
    h(
      "div.inline",
      pods.map((pod) => link(podHref(namespace, pod), pod)),
    ),
    subline(namespace ? `${namespace}/${name}` : hiddenWork(), adminAccess && " · admin access"),
  ]);
}
