// A rule's probability over time, with its thresholds and the spans in which it was active.

import { $, fromTemplate } from "./dom.js";

const LABEL_GAP = 0.2; // of the height, between the thresholds' labels

/**
 * Points further apart than `pace` are joined by a dotted line, since the gate held the answer
 * between them, and those further apart than `stillPace` by none. `axis` labels the two ends.
 */
export function draw(chart, { range: [since, until], points, spans, on, off, pace, stillPace, axis, hasDots }) {
  if (!chart.firstChild) chart.append(fromTemplate("chart"));
  const x = (time) => ((1000 * (time - since)) / (until - since)).toFixed(1);
  const y = (probability) => (100 - 100 * probability).toFixed(1);
  const paths = { line: "", held: "", dots: "" };

  points.forEach(([time, probability], index) => {
    const [next, nextProbability] = points[index + 1] ?? [until, probability];
    const here = `M${x(time)} ${y(probability)}`;
    const there = `L${x(next)} ${y(nextProbability)}`;
    const isClose = next - time <= pace;
    if (hasDots) paths.dots += `${here}h0`;
    if (hasDots && next === until) return;
    paths.line += here + (isClose ? there : "h0");
    if (!isClose && next - time <= stillPace) paths.held += `${here}H${x(next - pace / 2)}${there}`;
  });
  paths.spans = spans.map(([start, end]) => `M${x(start)} -9H${x(end ?? until)}v118H${x(start)}Z`).join("");

  for (const [name, level] of Object.entries({ on, off })) {
    paths[name] = level === undefined ? "" : `M0 ${y(level)}H1000`;
    const label = $(`span.${name}`, chart);
    label.textContent = level === undefined ? "" : `${name} ${level}`;
    label.style.setProperty("--level", name === "on" ? level : Math.min(level, on - LABEL_GAP));
  }
  for (const [name, path] of Object.entries(paths)) $(`path.${name}`, chart).setAttribute("d", path);
  axis.forEach((text, index) => ($(".axis", chart).children[index].textContent = text));
}

/** How far across the plot a pointer is, from 0 to 1. */
export function across(chart, event) {
  const { left, width } = $("svg", chart).getBoundingClientRect();
  return Math.min(1, Math.max(0, (event.clientX - left) / width));
}
