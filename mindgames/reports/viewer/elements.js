// What every other script uses: elements, numbers as text, and the page's own data.

/** An element. Strings become text nodes, which is what keeps a model's text from being read as HTML. */
function h(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  fill(element, children);
  return element;
}

function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false) element.append(child);
  }
}

const $ = (id) => document.getElementById(id);
const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const clamp = (value, last) => Math.max(0, Math.min(Math.trunc(value) || 0, last));
const isKnown = (value) => value !== null && value !== undefined;
const rounded = (value) => Number(Math.abs(value) < 1 ? value.toPrecision(3) : value.toFixed(3));
const number = (value) => String(typeof value === "number" ? rounded(value) : (value ?? ""));
const signed = (value) => (value > 0 ? "+" : "") + number(value);
const tone = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "muted");

const OUTCOMES = { won: "good", lost: "bad", draw: "muted", ended: "muted", "cut short": "bad", forfeit: "bad" };
const outcomePill = ({ outcome }) => outcome && h("span", `pill outcome ${OUTCOMES[outcome] ?? "muted"}`, outcome);

async function unpack(element) {
  const bytes = Uint8Array.from(atob(element.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const { rows, notes } = await unpack($("index"));
rows.forEach((row, place) => (row.place = place));

