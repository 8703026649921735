// Boards, in a text or as nested lists. They keep their shape, and the cells that the last move changed are marked.
// `earlier` holds what stood in the same place in earlier positions.

const RULED = /[|\u2500-\u257f]|\S {3,}\S/;
const MOST_MARKS = 24; // more is another board, such as the other seat's, and not a move

/** `xoxo` and `abcdefgh` are a board's, and `Player` is not. */
const isWord = (letters) => new Set(letters).size >= 4 && !/^abcd/i.test(letters);
const couldBeDrawn = (line) => line.length <= 200 && (RULED.test(line) || !line.match(/\p{L}{4,}/gu)?.some(isWord));

function isBoard(lines) {
  const lengths = lines.filter((line) => line.trim()).map((line) => line.length);
  const isEven = lengths.some((length, place) => length >= 3 && lengths.slice(place).filter((each) => each === length).length >= 3);
  return lengths.length <= 100 && (isEven || (lengths.length >= 3 && lines.some((line) => /[\u2500-\u25ff]/.test(line))));
}

/** A text in runs of lines. A board's run has its `rows`, which are lists of characters. */
function runsOf(text) {
  const runs = [];
  for (const line of text.split("\n")) {
    const last = runs.at(-1);
    const drawn = line.trim() ? couldBeDrawn(line) : Boolean(last?.drawn);
    if (last?.drawn === drawn && (last.lines.length <= 200 || !drawn)) last.lines.push(line);
    else runs.push({ drawn, lines: [line] });
  }
  return runs.map(({ drawn, lines }) => ({ lines, rows: drawn && isBoard(lines) && lines.map((line) => [...line]) }));
}

/** A test of a row and a column. Of the earlier boards, the one that differs least is the one that was played on. */
function changedCells(rows, earlier) {
  const differences = (old) => rows.flatMap((row, y) => row.flatMap((cell, x) => (cell === (old[y][x] ?? " ") ? [] : `${y} ${x}`)));
  const [fewest = []] = earlier.filter((old) => old?.length === rows.length).map(differences).sort((a, b) => a.length - b.length);
  return (y, x) => fewest.length <= MOST_MARKS && fewest.includes(`${y} ${x}`);
}

const widthOf = (rows) => Math.max(...rows.map((row) => row.findLastIndex((cell) => cell !== " ") + 1));

/** Two boards that are drawn side by side are parted at their gutter, so that one can go under the other. */
function columnRanges(rows) {
  const width = widthOf(rows);
  const inked = times(width, (x) => (rows.some((row) => (row[x] ?? " ") !== " ") ? "#" : " ")).join("");
  const gutter = [...inked.matchAll(/ {4,}/g)].find((gap) => Math.abs(2 * gap.index + gap[0].length - width) <= 4);
  return gutter && width >= 40 ? [[0, gutter.index], [gutter.index + gutter[0].length, width]] : [[0]];
}

function sheet(rows, isChanged, [from, to]) {
  const part = rows.map((row) => row.slice(from, to));
  const cells = (row, y) => row.map((cell, x) => (isChanged(y, from + x) ? h("mark", "", cell) : cell));
  const marked = (row, y) => (row.some((_, x) => isChanged(y, from + x)) ? cells(row, y) : row.join(""));
  const width = widthOf(part);
  const isTight = width <= 1.3 * trimmed(part).length + 2 && part.some((row) => /[^\d\s]/.test(row.join("")));
  const element = h("span", `sheet ${isTight ? "tight" : ""}`, part.map((row, y) => [y > 0 && "\n", marked(row, y)]));
  element.style.setProperty("--columns", width);
  element.style.setProperty("--rows", part.length * (to ? 1.5 : 1)); // a half shares the height with the other
  return element;
}

const trimmed = (rows) => rows.slice(0, rows.findLastIndex((row) => row.join("").trim()) + 1);

/** With no `earlier` it is quoted: its characters stay in their order. */
function drawText(text, earlier) {
  const boardsOf = (runs) => runs.filter((run) => run.rows).map((run) => trimmed(run.rows)).reverse();
  const runs = runsOf(text);
  const old = (earlier ?? []).filter((each) => typeof each === "string").map((each) => boardsOf(runsOf(each)));
  let later = boardsOf(runs).length;
  const drawRun = ({ lines, rows }, place) => {
    const end = place < runs.length - 1 && "\n";
    if (!rows) return [lines.join("\n"), end];
    if (!earlier) return h("span", "sheets", sheet(rows, () => false, [0]), end);
    later -= 1;
    const isChanged = changedCells(trimmed(rows), old.map((boards) => boards[later]));
    return h("span", "sheets", columnRanges(rows).map((range) => sheet(trimmed(rows), isChanged, range)));
  };
  return h("pre", "", runs.map(drawRun));
}

const cellText = (cell) => (cell && typeof cell === "object" ? Object.values(cell).map(cellText).join(" ") : String(cell ?? ""));

/** The cells' texts, if a value is a grid. Pairs of numbers are more often places than a board. */
function gridOf(value) {
  if (!Array.isArray(value) || value.length < 2) return null;
  if (!value.every((row) => Array.isArray(row) && row.length === value[0].length && row.length >= 2)) return null;
  if (value[0].length === 2 && value.flat().every((cell) => typeof cell === "number")) return null;
  const rows = value.map((row) => row.map(cellText));
  return rows.flat().every((text) => text.length <= 20) ? rows : null;
}

function drawGrid(rows, earlier) {
  const isChanged = changedCells(rows, earlier.map(gridOf));
  const cell = (text, y, x) => h("td", text.length > 3 ? "wordy" : "", isChanged(y, x) ? h("mark", "", text) : text);
  const table = h("table", "", rows.map((row, y) => h("tr", "", row.map((text, x) => cell(text, y, x)))));
  table.style.setProperty("--columns", rows[0].length);
  return h("div", "grid", table);
}

