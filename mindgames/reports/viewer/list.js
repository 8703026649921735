// The list of episodes.

const PAGE_SIZE = 100;
const FIRST_ORDER = isLive ? "-step" : ""; // whoever watches a run wants its newest episodes
const list = { shown: [], chosen: 0, order: FIRST_ORDER, columns: [], changes: [] };
const shownColumns = () => list.columns.filter((column) => !column.hidden);

/** Results come first. A column that is the same in every row may be hidden, and can still be filtered by. */
function allColumns() {
  const { rows } = index;
  const own = (name) => ({ name, of: (row) => row[name] });
  const within = (part, kind) => [...new Set(rows.flatMap((row) => Object.keys(row[part])))]
    .map((name) => ({ name, alias: `${kind}.${name}`, of: (row) => row[part][name] }));
  const ifItVaries = (column) => ({ ...column, hidden: rows.every((row) => `${column.of(row)}` === `${column.of(rows[0])}`) });
  const mostSeats = rows.reduce((most, row) => Math.max(most, row.seats?.length ?? 0), 0);
  const seats = times(mostSeats, (seat) => ({ name: `seat ${seat}`, of: (row) => row.seats?.[seat] }));
  const policy = { name: "policy", of: (row) => (row.seats?.length ? null : row.policy) };
  const [first, second] = rows.some((row) => isKnown(row.score)) ? ["score", "reward"] : ["reward", "score"];
  const isTournament = rows.some((row) => row.results);
  const ours = withValues([
    ...(isTournament ? [own("player")] : []),
    ...[first, "outcome", "winner", "forfeit", "change", "gain"].map(own),
    ...[...(isTournament ? [] : ["player"]), "run", "game"].map(own).map(ifItVaries),
    ...["step", "task", "seed"].map(own),
    ifItVaries(own("repeat")),
    own("reason"),
    ifItVaries(policy),
    ...seats,
    ...[second, "turns", "invalid", "tokens"].map(own),
  ]);
  // A name has one meaning: the page's own, or else a metric's. Whatever loses it goes by its alias.
  const taken = new Set(ours.map(({ name }) => filterName(name)));
  const named = (column) => (taken.has(filterName(column.name)) ? { ...column, name: column.alias } : taken.add(filterName(column.name)) && column);
  const metrics = withValues(within("metrics", "metric")).map(named);
  return [...ours, ...withValues(within("options", "option")).map(named).map(ifItVaries), ...metrics];
}

function withValues(columns) {
  return columns.flatMap((column) => {
    const kinds = new Set(index.rows.map(column.of).filter(isKnown).map((value) => typeof value));
    const numeric = kinds.has("number");
    return kinds.size ? [{ ...column, numeric, onlyNumbers: numeric && kinds.size === 1 }] : [];
  });
}

function compareRows(column, direction, a, b) {
  const [x, y] = [column.of(a) ?? null, column.of(b) ?? null];
  if (x === null || y === null) return (x === null) - (y === null);
  return direction * (typeof x === "number" && typeof y === "number" ? x - y : collator.compare(x, y));
}

/** Filters and sorts the rows. `choose` then draws them. */
function arrange() {
  const { kept, faults } = filtered($("filter").value, list.columns);
  const sorted = shownColumns().find(({ name }) => name === list.order.replace(/^-/, ""));
  const direction = list.order.startsWith("-") ? -1 : 1;
  list.shown = sorted ? kept.sort((a, b) => compareRows(sorted, direction, a, b)) : kept;
  fill($("faults"), faults.map((fault) => h("p", "", fault)));
  shownColumns().forEach((column, place) => {
    const heading = $("columns").children[place];
    if (column === sorted) heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    else heading.removeAttribute("aria-sort");
  });
  showChanges(list.changes);
}

function rearrange() {
  arrange();
  choose(0);
  writeAddress();
}

/** Takes in the index. The chosen row stays chosen and the rows in view stay put, unless the list is at its very top. */
function updateList() {
  const scroller = $("rows").closest(".scroller");
  const top = (line) => line.getBoundingClientRect().top;
  const chosen = (list.chosen > 0 || scroller.scrollTop > 0 || replay.row) && list.shown[list.chosen];
  const inView = scroller.scrollTop > 0 && [...$("rows").children].find((line) => top(line) >= top(scroller));
  const height = inView && top(inView);
  list.changes = markChanges();
  list.columns = allColumns();
  fill($("columns"), shownColumns().map(columnHeading));
  fill($("notes"), index.notes.map((note) => h("p", "", note)));
  arrange();
  const place = chosen ? placeInList(chosen) : -1;
  drawRows(place < 0 ? list.chosen : place);
  const again = inView && [...$("rows").children].find((line) => line.dataset.id === inView.dataset.id);
  if (again) scroller.scrollTop += top(again) - height;
  else if (inView) choose(list.chosen);
}

const placeInList = (row) => list.shown.findIndex(({ id }) => id === row.id);

function columnHeading({ name, numeric }) {
  const cell = h("th", numeric ? "numeric" : "", h("button", "", name));
  cell.onclick = () => {
    list.order = list.order === name ? `-${name}` : name;
    rearrange();
  };
  return cell;
}

function listCell(row, { name, of, numeric, alias }) {
  const text = name === "gain" && !alias ? signed(of(row)) : number(of(row));
  const pill = !alias && { outcome: outcomePill, change: changePill }[name]?.(row);
  const brief = name === "policy" && text.length > 30 ? text.replace(/^hf:\S*(?=(\/[^/\s]+){2}$)/, "hf:…") : text; // a path tells most at its end
  const cell = h("td", numeric ? "numeric" : "", pill || brief);
  if (text.length > 30) cell.title = text;
  return cell;
}

const changePill = ({ change }) => change && h("span", `pill ${{ better: "good", worse: "bad" }[change] ?? "muted"}`, change);

function drawRows(chosen) {
  const [total, columns] = [list.shown.length, shownColumns()];
  list.chosen = clamp(chosen, total - 1);
  const first = list.chosen - (list.chosen % PAGE_SIZE);
  const page = list.shown.slice(first, first + PAGE_SIZE);
  fill($("rows"), page.map((row) => {
    const line = h("tr", row === list.shown[list.chosen] ? "chosen" : "", columns.map((column) => listCell(row, column)));
    line.dataset.id = row.id;
    line.onclick = () => openEpisode(row);
    return line;
  }));
  const range = `${(first + 1).toLocaleString("en")}–${(first + page.length).toLocaleString("en")}`;
  const none = index.rows.length ? "No episode matches" : "No episode yet";
  $("count").textContent = total ? `${range} of ${total.toLocaleString("en")} episodes` : none;
  $("previous-page").disabled = first === 0;
  $("next-page").disabled = first + PAGE_SIZE >= total;
}

function choose(place) {
  drawRows(place);
  $("rows").querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
}

