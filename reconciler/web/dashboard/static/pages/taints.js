export const taintText = ({ key, value, effect }) => `${key}${value ? `=${value}` : ""}:${effect}`;

export const isHard = ({ effect }) => effect !== "PreferNoSchedule";
