// Line icons on a 20 by 20 grid.

import { h } from "./dom.js";

const SVG = "http://www.w3.org/2000/svg";
const circle = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  alert: "M10 3l8 13.5H2zM10 8.5v3.5M10 14.2v.1",
  chat: "M3 4h14v9.5H9L5.5 16.5v-3H3z",
  check: "M4.5 10.5l3.5 3.5 7.5-8",
  close: "M5 5l10 10M15 5L5 15",
  compact: "M3 10h14M7 4l3 3 3-3M7 16l3-3 3 3",
  copy: "M7.5 7.5H17V17H7.5zM4.5 12.5H3V3h9.5v1.5",
  down: "M10 4v12M5 11l5 5 5-5",
  download: "M10 3v10M6 9l4 4 4-4M4 17h12",
  edit: "M3.5 16.5l.8-3.8 9.2-9.2 3 3-9.2 9.2zM11.5 5.5l3 3",
  eye: `M1.5 10q8.5-11 17 0q-8.5 11-17 0z${circle(10, 10, 2.3)}`,
  file: "M5 2.5h6.5L15 6v11.5H5zM8 10h4M8 13.5h4",
  keyboard: "M2 5h16v10H2zM5.5 8.5h.1M8.5 8.5h.1M11.5 8.5h.1M14.5 8.5h.1M7 12h6",
  leave: "M8 3H3.5v14H8M8 10h9M13.5 6.5L17 10l-3.5 3.5",
  menu: "M3 5h14M3 10h14M3 15h14",
  next: "M8 5l5 5-5 5",
  plus: "M10 4v12M4 10h12",
  previous: "M12 5l-5 5 5 5",
  quote: "M8 10H3.5V5H8v5q0 4-3.5 5M16.5 10H12V5h4.5v5q0 4-3.5 5",
  regenerate: "M16 8A6.3 6.3 0 1 0 16 12.5M16.5 3.5V8H12",
  search: `${circle(9, 9, 5.5)}M13 13l4 4`,
  send: "M10 16V4M5 9l5-5 5 5",
  shield: "M10 2l6.5 2.5v5Q16.5 15.5 10 18Q3.5 15.5 3.5 9.5v-5zM7 10l2.2 2.2L13 8",
  stop: "M6 6h8v8H6z",
  theme: `${circle(10, 10, 7)}M10 3v14M10 7l4-2.5M10 11l6.3-3.7M10 15l6.8-4`,
  tool: "M7 6l-4 4 4 4M13 6l4 4-4 4",
  trash: "M3.5 5.5h13M8 5.5V3h4v2.5M5 5.5L6 17h8l1-11.5",
};

export function icon(name) {
  const svg = document.createElementNS(SVG, "svg");
  svg.setAttribute("viewBox", "0 0 20 20");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon");
  svg.appendChild(document.createElementNS(SVG, "path")).setAttribute("d", PATHS[name]);
  return svg;
}

export const iconButton = (name, label, onclick) =>
  h(
    "button.quiet.square",
    { type: "button", "aria-label": label, title: label, onclick },
    icon(name),
  );
