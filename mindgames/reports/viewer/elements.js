// What every other script uses: elements, and numbers as text.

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
const collator = new Intl.Collator("en", { numeric: true });
const overflows = (element) => element.scrollHeight > element.clientHeight + 1;

const OUTCOMES = { won: "good", lost: "bad", draw: "muted", ended: "muted", "cut short": "bad", "not judged": "muted" };
const outcomePill = ({ outcome }) => outcome && h("span", `pill outcome ${OUTCOMES[outcome]}`, outcome);

