// What keeps pods from a node's free room.

export const taintText = ({ key, value, effect }) =>
  `${key}${value ? `=${value}` : ""}:${effect}`;

/** A taint named after a resource is tolerated by the pods that ask for that resource. */
export function barriers(taints, resource) {
  const hard = taints.filter(
    ({ key, effect }) => effect !== "PreferNoSchedule" && key !== resource,
  );
  return [...new Set(hard.map((taint) => taint.condition ?? "tainted"))];
}

export function usableRoom({ capacity, used, reserved = 0, closed }) {
  return closed.length ? 0 : Math.max(0, capacity - used - reserved);
}
