// Quantities arrive with CPU in thousandths and memory in bytes.

const NAMES = {
  cpu: "CPU",
  memory: "Memory",
  pods: "Pods",
  applications: "Applications",
  "nvidia.com/gpu": "GPU",
};
const DEVICE_CLASS = /^deviceclass\.resource\.kubernetes\.io\/(.*)/;
const IN_BYTES = /^(memory|ephemeral-storage|hugepages-.*)$/;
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
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** `nvidia.com/gpu@H100` is the part of that resource which is on nodes of one model. */
export const isOfModel = (resource) => resource.includes("@");

export function resourceName(resource) {
  const [name, model] = resource.split("@");
  const short = NAMES[name] ?? name.replace(DEVICE_CLASS, "$1 device");
  return model ? `${model} ${short}` : short;
}

/** "12.5 GPU-hours", from an amount times seconds. */
export function hours(resource, seconds) {
  const unit = resource === "cpu" ? 1000 : IN_BYTES.test(resource) ? 2 ** 30 : 1;
  const value = seconds / unit / 3600;
  const name = unit === 2 ** 30 ? "GiB" : resourceName(resource);
  return `${value < 1000 ? rounded.format(value) : number(Math.round(value))}\u00a0${name}-hours`;
}

export function quantity(resource, amount = 0) {
  if (resource === "cpu") return number(amount / 1000);
  if (!IN_BYTES.test(resource) || amount === 0) return number(amount);
  const power = Math.floor(Math.log2(Math.abs(amount)) / 10);
  const scaled = amount / 1024 ** power;
  return `${scaled < 1000 ? rounded.format(scaled) : number(Math.round(scaled))}\u00a0${BYTE_UNITS[power]}`;
}

/** "8 CPU · 32 GiB · 2 GPU". Every pod counts as one of `pods`, which is not worth saying. */
export function amounts(resources = {}) {
  const ofKnownModels = (resource) =>
    Object.entries(resources)
      .filter(([name]) => name.startsWith(`${resource}@`))
      .reduce((sum, [, amount]) => sum + amount, 0);
  const rest = (resource) => resources[resource] - ofKnownModels(resource);
  const parts = resourcesIn(resources)
    .filter((resource) => resource !== "pods" && rest(resource) > 0)
    .map((resource) => {
      const text = quantity(resource, rest(resource));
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
