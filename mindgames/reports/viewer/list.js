// The list of episodes.

const PAGE_SIZE = 100;
const collator = new Intl.Collator("en", { numeric: true });
const list = { shown: rows, chosen: 0, sort: null, direction: 1 };
const columns = allColumns();

/** Results come first. A column that is the same in every row may be hidden, and can still be filtered by. */
function allColumns() {
  const own = (name) => ({ name, of: (row) => row[name] });
  const within = (part) =>
    [...new Set(rows.flatMap((row) => Object.keys(row[part])))].map((name) => ({ name, of: (row) => row[part][name] }));
  const ifItVaries = (column) => ({ ...column, hidden: rows.every((row) => `${column.of(row)}` === `${column.of(rows[0])}`) });
  const mostSeats = rows.reduce((most, row) => Math.max(most, row.seats?.length ?? 0), 0);
  const seats = times(mostSeats, (seat) => ({ name: `seat ${seat}`, of: (row) => row.seats?.[seat] }));
  const policy = { name: "policy", of: (row) => (row.seats?.length ? null : row.policy) };
  const [first, second] = rows.some((row) => isKnown(row.score)) ? ["score", "reward"] : ["reward", "score"];
  return [
    ...[first, "outcome", "winner"].map(own),
    ...["run", "game"].map(own).map(ifItVaries),
    ...["step", "task", "seed"].map(own),
    ifItVaries(own("repeat")),
    own("reason"),
    ifItVaries(policy),
    ...seats,
    ...[second, "turns", "invalid", "tokens"].map(own),
    ...within("options").map(ifItVaries),
    ...within("metrics"),
  ].flatMap((column) => {
    const kinds = new Set(rows.map(column.of).filter(isKnown).map((value) => typeof value));
    const numeric = kinds.has("number");
    return kinds.size ? [{ ...column, numeric, onlyNumbers: numeric && kinds.size === 1 }] : [];
  });
}

const shownColumns = columns.filter((column) => !column.hidden);

function compareRows(a, b) {
  const [x, y] = [list.sort.of(a) ?? null, list.sort.of(b) ?? null];
  if (x === null || y === null) return (x === null) - (y === null);
  return list.direction * (typeof x === "number" && typeof y === "number" ? x - y : collator.compare(x, y));
}

function arrange() {
  const { holds, faults } = readFilter($("filter").value, columns);
  list.shown = rows.filter(holds);
  if (list.sort) list.shown.sort(compareRows);
  fill($("faults"), faults.map((fault) => h("p", "", fault)));
  shownColumns.forEach((column, index) => {
    const heading = $("columns").children[index];
    if (column === list.sort) heading.setAttribute("aria-sort", list.direction > 0 ? "ascending" : "descending");
    else heading.removeAttribute("aria-sort");
  });
  choose(0);
}

function columnHeading(column) {
  const cell = h("th", column.numeric ? "numeric" : "", h("button", "", column.name));
  cell.onclick = () => {
    list.direction = list.sort === column ? -list.direction : 1;
    list.sort = column;
    arrange();
    writeAddress();
  };
  return cell;
}

function listRow(row) {
  const cells = shownColumns.map(({ name, of, numeric }) => {
    const text = number(of(row));
    const cell = h("td", numeric ? "numeric" : "", name === "outcome" && text === row.outcome ? outcomePill(row) : text);
    if (text.length > 30) cell.title = text;
    return cell;
  });
  const line = h("tr", row === list.shown[list.chosen] ? "chosen" : "", cells);
  line.onclick = () => openEpisode(row);
  return line;
}

function choose(index) {
  const total = list.shown.length;
  list.chosen = clamp(index, total - 1);
  const first = list.chosen - (list.chosen % PAGE_SIZE);
  const page = list.shown.slice(first, first + PAGE_SIZE);
  fill($("rows"), page.map(listRow));
  $("rows").querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  const range = `${(first + 1).toLocaleString("en")}–${(first + page.length).toLocaleString("en")}`;
  $("count").textContent = total ? `${range} of ${total.toLocaleString("en")} episodes` : "No episode matches";
  $("previous-page").disabled = first === 0;
  $("next-page").disabled = first + PAGE_SIZE >= total;
}

