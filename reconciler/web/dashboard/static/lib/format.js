// Quantities arrive with CPU in thousandths and memory in bytes.

const NAMES = {
  cpu: "CPU",
  memory: "Memory",
  pods: "Pods",
  applications: "Applications",
  "nvidia.com/gpu": "GPU",
};
const FIRST = ["cpu", "memory"];
const BYTE_UNITS = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const TIME_UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];

const exact = new Intl.NumberFormat("en", { maximumFractionDigits: 3 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const number = (value) => exact.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const resourceName = (resource) => NAMES[resource] ?? resource;
export const byName = new Intl.Collator("en", { numeric: true }).compare;

export function quantity(resource, amount = 0) {
  if (resource === "cpu") return number(amount / 1000);
  const inBytes = /^(memory|ephemeral-storage|hugepages-.*)$/.test(resource);
  if (!inBytes || amount === 0) return number(amount);
  const power = Math.floor(Math.log2(Math.abs(amount)) / 10);
  const scaled = amount / 1024 ** power;
  return `${scaled < 1000 ? rounded.format(scaled) : number(Math.round(scaled))}\u00a0${BYTE_UNITS[power]}`;
}

/** "8 CPU · 32 GiB · 2 GPU". Every pod counts as one of `pods`, which is not worth saying. */
export function amounts(resources = {}) {
  const parts = resourcesIn(resources)
    .filter((resource) => resource !== "pods" && resources[resource])
    .map((resource) => {
      const text = quantity(resource, resources[resource]);
      return resource === "memory" ? text : `${text}\u00a0${resourceName(resource)}`;
    });
  return parts.join(" · ");
}

/** The resources that any of the maps names: CPU, memory, devices, the others, and pods last. */
export function resourcesIn(...maps) {
  const rank = (name) =>
    FIRST.includes(name) ? FIRST.indexOf(name) : name.includes("/") ? 2 : name === "pods" ? 4 : 3;
  const names = new Set(maps.flatMap((map) => Object.keys(map ?? {})));
  return [...names].sort((a, b) => rank(a) - rank(b) || byName(a, b));
}

/** Never 0% of something in use, nor 100% of something that has room. */
export function percent(part, whole) {
  if (part > 0 && part < whole / 100) return "<1%";
  return `${whole ? Math.floor((100 * part) / whole) : 0}%`;
}

export function duration(seconds) {
  const whole = Math.max(0, Math.round(seconds));
  const index = TIME_UNITS.findIndex(([, size]) => whole >= size || size === 1);
  const [[unit, size], next] = TIME_UNITS.slice(index);
  const rest = next && Math.floor((whole % size) / next[1]);
  return `${Math.floor(whole / size)}\u00a0${unit}${rest ? ` ${rest}\u00a0${next[0]}` : ""}`;
}

/** "3 min ago" or "in 3 min". `now` is the scheduler's clock, which the browser's may not match. */
export function relative(time, now) {
  return time - now >= 1 ? `in ${duration(time - now)}` : `${duration(now - time)} ago`;
}

/** "OverQuota" reads as "Over quota". */
export function words(identifier) {
  return identifier.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
}
