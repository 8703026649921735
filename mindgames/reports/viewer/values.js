// Any JSON value, such as the state of a game that has no drawing of its own.

const LOG_NAME = /histor|messages|chat|talk|conversation|(^|_)logs?($|_)/i;

const isPlain = (value) => value === null || typeof value !== "object";
const isOneLine = (value) => isPlain(value) && !String(value).includes("\n");
const isRowOfPlain = (value) => Array.isArray(value) && value.every(isOneLine);

function drawValue(value, earlier = []) {
  if (typeof value === "string") return drawText(value, earlier);
  if (isPlain(value)) return h("pre", value === null ? "muted" : "", String(value ?? "none"));
  const inner = (key) => earlier.map((old) => old?.[key]);
  if (!Array.isArray(value)) return h("dl", "", Object.entries(value).map(([key, each]) => drawEntry(key, each, inner(key))));
  const rows = gridOf(value);
  return rows ? drawGrid(rows, earlier) : h("div", "items", value.map((each, place) => drawValue(each, inner(place))));
}

/** What is nested goes under its name and not beside it, so that depth takes little width. */
function drawEntry(key, value, earlier) {
  const isShort = isOneLine(value) || isRowOfPlain(value) || !Object.keys(value).length;
  const isItsStart = (old) => old?.length > 0 && old.length < value.length && JSON.stringify(value.slice(0, old.length)) === JSON.stringify(old);
  const isLog = LOG_NAME.test(key) || ((typeof value === "string" || Array.isArray(value)) && earlier.some(isItsStart));
  return h("div", isShort ? "" : "nested", h("dt", "", key), h("dd", isLog ? "log" : "", drawValue(value, earlier)));
}

/** Once they are on the page: a log opens at its newest line, and a board that is too wide at its last move. */
function showNewest(element) {
  for (const log of element.querySelectorAll(".log")) log.scrollTop = log.scrollHeight;
  for (const board of element.querySelectorAll(".sheet:has(mark), .grid:has(mark)")) {
    const [mark, box] = [board.querySelector("mark"), board].map((each) => each.getBoundingClientRect());
    board.scrollLeft = mark.right - box.right + 30;
  }
}

