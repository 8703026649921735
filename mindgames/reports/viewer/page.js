// The list and the replay. The address holds the place (#episode=3&turn=12&view=seat), so it can be shared.

const PAGE_SIZE = 100;
const $ = (id) => document.getElementById(id);
const clamp = (value, last) => Math.max(0, Math.min(Math.trunc(value) || 0, last));
const rounded = (value) => Number(Math.abs(value) < 1 ? value.toPrecision(3) : value.toFixed(3));
const number = (value) => String(typeof value === "number" ? rounded(value) : (value ?? ""));
const signed = (value) => (value > 0 ? "+" : "") + number(value);
const tone = (value) => (value > 0 ? "good" : value < 0 ? "bad" : "muted");
const collator = new Intl.Collator("en", { numeric: true });

async function unpack(element) {
  const bytes = Uint8Array.from(atob(element.textContent), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const { rows, notes } = await unpack($("index"));
rows.forEach((row, id) => (row.id = id));

// The list

const list = { shown: rows, chosen: 0, sort: null, direction: 1 };
const columns = chooseColumns();

function chooseColumns() {
  const own = (name) => ({ name, of: (row) => row[name] });
  const within = (part) =>
    [...new Set(rows.flatMap((row) => Object.keys(row[part])))].map((name) => ({ name, of: (row) => row[part][name] }));
  const varies = (column) => rows.some((row) => String(column.of(row)) !== String(column.of(rows[0])));
  const present = (column) => rows.some((row) => (column.of(row) ?? null) !== null);
  const mostSeats = rows.reduce((most, row) => Math.max(most, row.seats?.length ?? 0), 0);
  const seats = times(mostSeats, (seat) => ({ name: `seat ${seat}`, of: (row) => row.seats?.[seat] }));
  const policy = { name: "policy", of: (row) => (row.seats?.length ? null : row.policy) };
  return [
    ...[own("run"), own("game"), policy].filter(varies),
    ...seats,
    ...["step", "task", "seed"].map(own).filter(present),
    ...[own("repeat"), ...within("options")].filter(varies),
    ...["winner", "outcome", "score", "reward", "turns", "invalid", "tokens"].map(own).filter(present),
    ...within("metrics"),
  ].map((column) => ({ ...column, numeric: rows.some((row) => typeof column.of(row) === "number") }));
}

/** A word of the filter is `column<value`, `column>value`, `column=value`, or text to find in any column. */
function condition(word) {
  const [, name, sign, wanted] = word.match(/^(\w+)([<>=])(.+)$/) ?? [];
  const column = columns.find((each) => each.name.toLowerCase().replace(/^seat /, "seat") === name);
  const text = (value) => number(value).toLowerCase();
  if (!column) return (row) => columns.some((each) => text(each.of(row)).includes(word));
  if (sign === "=") return (row) => text(column.of(row)) === wanted || column.of(row) === Number(wanted);
  return (row) => Math.sign((column.of(row) ?? NaN) - Number(wanted)) === (sign === "<" ? -1 : 1);
}

function compareRows(a, b) {
  const [x, y] = [list.sort.of(a) ?? null, list.sort.of(b) ?? null];
  if (x === null || y === null) return (x === null) - (y === null);
  return list.direction * (typeof x === "number" && typeof y === "number" ? x - y : collator.compare(x, y));
}

function arrange() {
  const words = $("filter").value.toLowerCase().replace(/\s*([<>=])\s*/g, "$1").split(/\s+/).filter(Boolean);
  const conditions = words.map(condition);
  list.shown = rows.filter((row) => conditions.every((holds) => holds(row)));
  if (list.sort) list.shown.sort(compareRows);
  choose(0);
}

function columnHeading(column) {
  const cell = h("th", column.numeric ? "numeric" : "", h("button", "", column.name));
  cell.onclick = () => {
    list.direction = list.sort === column ? -list.direction : 1;
    list.sort = column;
    for (const other of $("columns").children) other.removeAttribute("aria-sort");
    cell.setAttribute("aria-sort", list.direction > 0 ? "ascending" : "descending");
    arrange();
  };
  return cell;
}

const outcome = (row) =>
  row.outcome && h("span", `pill ${{ won: "good", ended: "muted" }[row.outcome] ?? "bad"}`, row.outcome);

function listRow(row) {
  const cells = columns.map(({ name, of, numeric }) =>
    h("td", numeric ? "numeric" : "", name === "outcome" ? outcome(row) : number(of(row))));
  const line = h("tr", row === list.shown[list.chosen] ? "chosen" : "", cells);
  line.onclick = () => openEpisode(row);
  return line;
}

function choose(index) {
  const total = list.shown.length;
  list.chosen = clamp(index, total - 1);
  const first = list.chosen - (list.chosen % PAGE_SIZE);
  const page = list.shown.slice(first, first + PAGE_SIZE);
  $("rows").replaceChildren(...page.map(listRow));
  $("rows").querySelector(".chosen")?.scrollIntoView({ block: "nearest" });
  const range = `${(first + 1).toLocaleString("en")}–${(first + page.length).toLocaleString("en")}`;
  $("count").textContent = total ? `${range} of ${total.toLocaleString("en")} episodes` : "No episode matches";
  $("previous-page").disabled = first === 0;
  $("next-page").disabled = first + PAGE_SIZE >= total;
}

// The replay

const replay = { row: null, episode: null, at: 0, asSeat: false, rulesOpen: false };

function openEpisode(row) {
  if (row) location.hash = `episode=${row.id}${replay.asSeat ? "&view=seat" : ""}`;
}

function showEpisode(row, episode) {
  Object.assign(replay, { row, episode });
  const known = (name) => (row[name] ?? null) !== null && (name !== "repeat" || row.repeat > 0);
  const place = ["task", "seed", "repeat", "step"].filter(known).map((name) => `${name} ${row[name]}`);
  $("heading").replaceChildren(row.game ?? "rollout", h("span", "muted", ` ${[...place, row.run].join(" · ")}`));
  const fact = (name) => h("span", "", `${name} `, h("b", "", number(row[name])));
  const facts = row.winner ? ["winner"] : ["score", "reward"];
  $("facts").replaceChildren(...[outcome(row), ...facts.filter(known).map(fact)].filter(Boolean));
  const lines = [...episode.turns.map(moveLine), h("li", "", h("span", "muted"), h("span", "move", "The end"))];
  lines.forEach((line, index) => (line.onclick = () => showTurn(index)));
  $("moves").replaceChildren(...lines);
  $("slider").max = episode.turns.length;
}

function moveLine(turn, index) {
  const reward = turn.rewards[turn.seat];
  return h("li", "",
    h("span", "muted", index + 1),
    replay.episode.policies.length > 1 && h("span", "seat", turn.seat),
    h("span", `move ${turn.error ? "bad" : ""}`, turn.error ? "invalid" : turn.move.slice(0, 80)),
    Boolean(reward) && h("span", tone(reward), signed(reward)));
}

function showTurn(index) {
  const { row, episode, asSeat } = replay;
  const { turns } = episode;
  const at = (replay.at = clamp(index, turns.length));
  const turn = turns[at];
  const stateAt = (place) => turns[place]?.state ?? episode.state;
  const seat = (turn ?? turns.at(-1))?.seat ?? 0;
  const frame = { episode, turn, seat, asSeat, state: stateAt(at), next: turn && stateAt(at + 1) };
  $("drawing").replaceChildren(draw(row.game, frame));
  $("drawing").querySelector(".moving")?.scrollIntoView({ block: "nearest" });
  $("seats").replaceChildren(...(row.seats ?? []).map((name, index) => seatChip(name, index, turn)));
  $("caption").replaceChildren(caption(turn));
  $("text").replaceChildren(...(turn ? exchange(turn) : ending()));
  $("moves").querySelector(".chosen")?.classList.remove("chosen");
  $("moves").children[at].classList.add("chosen");
  $("moves").children[at].scrollIntoView({ block: "nearest" });
  $("slider").value = at;
  $("position").textContent = turn ? `Turn ${at + 1} of ${turns.length}` : "The end";
  $("as-seat").textContent = `Seat ${seat}`;
  $("as-seat").setAttribute("aria-pressed", asSeat);
  $("as-referee").setAttribute("aria-pressed", !asSeat);
  history.replaceState(null, "", `#episode=${row.id}&turn=${at + 1}${asSeat ? "&view=seat" : ""}`);
}

/** Who sits in a seat, and at the end what it scored. */
function seatChip(name, seat, turn) {
  const score = !turn && replay.episode.scores?.[seat];
  return h("div", turn?.seat === seat ? "to-move" : "",
    h("span", "muted", `Seat ${seat}`), h("b", "", name), typeof score === "number" && h("span", "", `score ${number(score)}`));
}

function caption(turn) {
  const figure = replay.row.score === null ? "reward" : "score";
  const result = !replay.row.winner && h("span", "muted", `${figure} ${number(replay.row[figure])}`);
  if (!turn) return h("div", "", h("b", "", "The end"), result);
  const reward = turn.rewards[turn.seat];
  return h("div", "",
    h("span", "muted", `Seat ${turn.seat}`),
    turn.move && h("b", "", turn.move.slice(0, 200)),
    turn.error && h("span", "bad", `Invalid: ${turn.error}`),
    Boolean(reward) && h("span", `pill ${tone(reward)}`, `reward ${signed(reward)}`));
}

function message(index) {
  const { role, content, ...rest } = replay.episode.messages[index];
  const texts = [content ?? "", ...(Object.keys(rest).length ? [rest] : [])];
  const blocks = texts.map((text) => h("pre", "", typeof text === "string" ? text : JSON.stringify(text, null, 2)));
  const element = h("details", "message", h("summary", "", role), blocks);
  element.open = role !== "system" || replay.rulesOpen;
  if (role === "system") element.firstChild.onclick = () => (replay.rulesOpen = !element.open);
  return element;
}

function panel(id, title, detail, ...content) {
  const element = h("section", "panel", h("h2", "", title, h("span", "", detail)), h("div", "content", content));
  element.id = id;
  return element;
}

function exchange(turn) {
  const { usage } = turn;
  const prompt = turn.messages ?? times(turn.seen, (index) => index);
  const amount = (value, unit) => (typeof value === "number" ? `${Number(value.toPrecision(6))} ${unit}` : "");
  const seconds = usage.seconds && Number(usage.seconds.toPrecision(3));
  const details = [amount(usage.completion_tokens, "tokens"), amount(seconds, "s"), amount(usage.cost, "credits")];
  const ended = turn.finish_reason === "length" ? "cut off" : turn.finish_reason;
  return [
    panel("prompt", "Prompt", amount(usage.prompt_tokens, "tokens"), prompt.map(message)),
    turn.reasoning && panel("reasoning", "Reasoning", amount(usage.reasoning_tokens, "tokens"), h("pre", "", turn.reasoning)),
    panel("reply", "Reply", [...details, turn.provider, ended].filter(Boolean).join(" · "), h("pre", "", turn.text)),
    turn.note && panel("note", "Note", `only seat ${turn.seat} reads it, on its next turn`, h("pre", "", turn.note)),
  ].filter(Boolean);
}

function ending() {
  const { row, episode } = replay;
  const metrics = Object.fromEntries(Object.entries(row.metrics).map(([name, value]) => [name, number(value)]));
  const { policies, rewards, options } = episode;
  const result = { policies, rewards, ...(!episode.isRollout && { "invalid replies": row.invalid }), ...metrics };
  return [panel("result", "Result", "", drawValue(result)), panel("options", "Options", "", drawValue(options))];
}

function setView(asSeat) {
  replay.asSeat = asSeat;
  showTurn(replay.at);
}

// The address, the buttons and the keys

async function followAddress() {
  const address = location.hash;
  const place = new URLSearchParams(address.slice(1));
  const row = rows.find(({ id }) => String(id) === place.get("episode"));
  const episode = row && (await unpack($("episodes").children[row.id]));
  if (address !== location.hash) return; // another episode was asked for meanwhile
  $("status").hidden = true;
  $("list").hidden = Boolean(row);
  $("replay").hidden = !row;
  if (!row) return choose(list.chosen);
  list.chosen = Math.max(0, list.shown.indexOf(row));
  replay.asSeat = place.get("view") === "seat";
  showEpisode(row, episode);
  showTurn(place.get("turn") - 1);
}

const LIST_KEYS = {
  arrowdown: () => choose(list.chosen + 1),
  arrowup: () => choose(list.chosen - 1),
  arrowright: () => choose(list.chosen + PAGE_SIZE),
  arrowleft: () => choose(list.chosen - PAGE_SIZE),
  home: () => choose(0),
  end: () => choose(list.shown.length),
  enter: () => openEpisode(list.shown[list.chosen]),
  "/": () => $("filter").focus(),
};
const REPLAY_KEYS = {
  arrowright: () => showTurn(replay.at + 1),
  arrowleft: () => showTurn(replay.at - 1),
  home: () => showTurn(0),
  end: () => showTurn(replay.episode.turns.length),
  n: () => openEpisode(list.shown[list.chosen + 1]),
  p: () => openEpisode(list.shown[list.chosen - 1]),
  v: () => setView(!replay.asSeat),
  escape: () => (location.hash = ""),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const inList = $("replay").hidden;
  const typing = inList && event.target === $("filter") && !["arrowdown", "arrowup", "enter"].includes(key);
  const pressing = key === "enter" && event.target.tagName === "BUTTON";
  const action = (inList ? LIST_KEYS : REPLAY_KEYS)[key];
  if (!action || typing || pressing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  document.activeElement.blur();
  action();
});
// A button that was clicked gives up the focus, or Enter would press it again and not open the chosen episode.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
window.addEventListener("hashchange", followAddress);
$("filter").oninput = arrange;
$("previous-page").onclick = LIST_KEYS.arrowleft;
$("next-page").onclick = LIST_KEYS.arrowright;
$("previous-turn").onclick = REPLAY_KEYS.arrowleft;
$("next-turn").onclick = REPLAY_KEYS.arrowright;
$("back").onclick = REPLAY_KEYS.escape;
$("slider").oninput = () => showTurn($("slider").valueAsNumber);
$("as-referee").onclick = () => setView(false);
$("as-seat").onclick = () => setView(true);
$("columns").replaceChildren(...columns.map(columnHeading));
$("notes").replaceChildren(...notes.map((note) => h("p", "", note)));
await followAddress();
