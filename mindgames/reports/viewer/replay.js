// The replay: one episode, or two of the same deal that step together.

const replay = { row: null, beside: null, sides: [], at: 0, asSeat: false };
const lastTurn = () => Math.max(...replay.sides.map((side) => side.episode.turns.length));

/** From each other run that played this deal, the episode of the same repeat, or else the first. */
function counterparts(row) {
  const bySource = new Map();
  for (const other of row.deal ? rows : []) {
    if (other.deal !== row.deal || other.source === row.source) continue;
    const found = bySource.get(other.source);
    if (!found || (other.repeat === row.repeat && found.repeat !== row.repeat)) bySource.set(other.source, other);
  }
  return [...bySource.values()];
}

/** Two sides keep the order of the page, so that `before` is on the left whichever was opened. */
function showEpisodes(row, beside, sides) {
  Object.assign(replay, { row, beside, sides: sides.sort((a, b) => a.row.place - b.row.place) });
  const known = (name) => isKnown(row[name]) && (name !== "repeat" || row.repeat > 0);
  const place = ["task", "seed", "repeat", "step"].filter(known).map((name) => `${name} ${row[name]}`);
  fill($("heading"), row.game ?? "rollout", h("span", "muted", ` ${[...place, !beside && row.run].filter(Boolean).join(" · ")}`));
  fill($("facts"), !beside && facts(row));
  const others = counterparts(row);
  $("pair").hidden = !others.length;
  $("pair").setAttribute("aria-pressed", Boolean(beside));
  $("partner").hidden = !beside || others.length < 2;
  fill($("partner"), others.map((other) => new Option(runName(other), other.place, false, other === beside)));
  $("replay").classList.toggle("paired", Boolean(beside));
  fill($("sides"), sides.map((side) => side.element));
  fill($("moves"), times(lastTurn() + 1, moveLine));
  $("slider").max = lastTurn();
}

/** It names no card, since the seat's view shows the list too. */
function moveLine(index) {
  const moves = replay.sides.map(({ episode }) => episode.turns[index]?.move);
  const line = h("li", moves.some((move) => move !== moves[0]) ? "differs" : "",
    h("span", "muted", index < lastTurn() && index + 1),
    replay.sides.map(({ episode }) => moveCell(episode, index)));
  line.onclick = () => {
    showMoves(false);
    showTurn(index);
  };
  return line;
}

function moveCell({ turns, policies }, index) {
  const turn = turns[index];
  if (!turn) return h("div", "", index === turns.length && h("span", "move", "The end"));
  const reward = turn.rewards[turn.seat];
  const words = turn.error ? (turn.mishap ?? "invalid") : [turn.move.slice(0, 80), turn.mishap].filter(Boolean).join(": ");
  return h("div", "",
    policies.length > 1 && h("span", "seat", turn.seat),
    h("span", `move ${turn.error || turn.mishap ? "bad" : ""}`, words),
    Boolean(reward) && h("span", tone(reward), signed(reward)));
}

function showTurn(index) {
  const { sides, asSeat } = replay;
  const at = (replay.at = clamp(index, lastTurn()));
  for (const side of sides) side.show(at, asSeat, sides.length > 1);
  $("moves").querySelector(".chosen")?.classList.remove("chosen");
  $("moves").children[at].classList.add("chosen");
  $("moves").children[at].scrollIntoView({ block: "nearest" });
  $("slider").value = at;
  $("position").textContent = at < lastTurn() ? `Turn ${at + 1} of ${lastTurn()}` : "The end";
  $("as-seat").textContent = sides.every((side) => side.seat === sides[0].seat) ? `Seat ${sides[0].seat}` : "Seats";
  $("as-seat").setAttribute("aria-pressed", asSeat);
  $("as-referee").setAttribute("aria-pressed", !asSeat);
  writeAddress();
}

/** Where there is no room beside the position, the list of turns opens over it. */
function showMoves(open = !$("moves").classList.contains("open")) {
  $("moves").classList.toggle("open", open);
  $("turns").setAttribute("aria-expanded", open);
  if (open) $("moves").querySelector(".chosen").scrollIntoView({ block: "center" });
}

function setView(asSeat) {
  replay.asSeat = asSeat;
  showTurn(replay.at);
}

function setBeside(beside) {
  location.hash = address(replay.row, beside, replay.at);
}

/** From one pair to the next, the other side stays with its run. */
function openEpisode(row) {
  if (!row) return;
  const others = replay.beside ? counterparts(row) : [];
  location.hash = address(row, others.find((other) => other.source === replay.beside.source) ?? others[0], 0);
}

