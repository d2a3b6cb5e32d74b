// Numbers and times in words, and lists that keep their rows.

import { element } from "./dom.js";

export const percent = (share) => `${Math.round(100 * share)}%`;

export const counted = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;

export const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

const TIME = new Intl.DateTimeFormat([], { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat([], { month: "short", day: "numeric" });

export function moment(time) {
  const date = new Date(1000 * time);
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? TIME.format(date) : `${DATE.format(date)}, ${TIME.format(date)}`;
}

export function duration(seconds) {
  if (seconds < 59.5) return `${Math.round(seconds)} s`;
  return seconds < 3570 ? `${Math.round(seconds / 60)} min` : `${+(seconds / 3600).toFixed(1)} h`;
}

/** Two names, each kept apart so that one written right to left cannot reorder the line. */
export function title(target, first, second) {
  const [one, other] = [first, second].map((textContent) => element("bdi", { textContent }));
  target.replaceChildren(one, " · ", other);
}

/** Give a list one row for each item. A row that stays is not moved, so it keeps its focus. */
export function fill(list, items, keyOf, make) {
  const old = new Map([...list.children].map((row) => [row.key, row]));
  const rows = items.map((item) => Object.assign(old.get(keyOf(item)) ?? make(item), { key: keyOf(item), item }));
  for (const row of old.values()) if (!rows.includes(row)) row.remove();
  rows.forEach((row, place) => list.children[place] === row || list.insertBefore(row, list.children[place] ?? null));
  return rows;
}

/** `anything` labels a first option, which has no value. */
export function offer(select, names, anything) {
  const values = [...(anything ? [""] : []), ...new Set(names)];
  fill(select, values, String, (value) => new Option(value || anything, value));
}
