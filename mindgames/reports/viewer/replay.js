// The replay: one episode, or two of the same deal that step together.

const replay = { row: null, beside: null, sides: [], at: 0, asSeat: false };
const lastTurn = () => Math.max(...replay.sides.map((side) => side.episode.turns.length));

/** From each other run that played this deal, the episode of the same repeat, or else the first. Its own folder's lead. */
function counterparts(row) {
  const bySource = new Map();
  for (const other of row.deal ? index.rows : []) {
    if (other.deal !== row.deal || other.source === row.source) continue;
    const found = bySource.get(other.source);
    if (!found || (other.repeat === row.repeat && found.repeat !== row.repeat)) bySource.set(other.source, other);
  }
  return [...bySource.values()].sort((a, b) => (b.folder === row.folder) - (a.folder === row.folder));
}

function showPairing() {
  const { row, beside } = replay;
  const others = counterparts(row);
  $("pair").hidden = !others.length && !beside;
  $("pair").setAttribute("aria-pressed", Boolean(beside));
  $("partner").hidden = !beside || others.length < 2;
  if (document.activeElement === $("partner") && $("partner").value === beside?.id) return; // its menu may be open
  fill($("partner"), others.map((other) => new Option(runName(other), other.id, false, other.id === beside?.id)));
}

/** A new edition of the index has new rows for the same episodes. */
function updateReplay() {
  for (const name of ["row", "beside"]) replay[name] &&= index.rows.find(({ id }) => id === replay[name].id) ?? replay[name];
  showPairing();
}

/** Two sides keep the order of the page, so that `before` is on the left whichever was opened. Both follow one player. */
function showEpisodes(row, beside, episodes) {
  const sides = [row, beside].filter(Boolean).map((each, place) => new Side(each, episodes[place]));
  if (beside) Object.assign(sides[1].row, beside.results?.find(({ player }) => player === row.player));
  sides.sort((a, b) => a.row.place - b.row.place);
  Object.assign(replay, { row, beside, sides });
  const known = (name) => isKnown(row[name]) && (name !== "repeat" || row.repeat > 0);
  const place = ["task", "seed", "repeat", "step"].filter(known).map((name) => h("span", "whole", `${name} ${row[name]}`));
  const game = (row.game ?? "rollout").split(/(?<=[:/])/).map((part) => [part, h("wbr")]);
  const details = [...place, !beside && row.run].filter(Boolean).map((each, count) => [count ? " · " : " ", each]);
  fill($("heading"), game, h("span", "muted", details));
  fill($("facts"), !beside && facts(row));
  showPairing();
  $("replay").classList.toggle("paired", Boolean(beside));
  fill($("sides"), sides.map((side) => side.element));
  fill($("moves"), times(lastTurn() + 1, moveLine));
  $("slider").max = lastTurn();
}

/** It names no card, since the seat's view shows the list too. */
function moveLine(at) {
  const moves = replay.sides.map(({ episode }) => episode.turns[at]?.move);
  const line = h("li", moves.some((move) => move !== moves[0]) ? "differs" : "",
    h("span", "muted", at < lastTurn() && at + 1),
    replay.sides.map(({ episode }) => moveCell(episode, at)));
  line.onclick = () => {
    showMoves(false);
    showTurn(at);
  };
  return line;
}

function moveCell({ turns, policies }, at) {
  const turn = turns[at];
  if (!turn) return h("div", "", at === turns.length && h("span", "move", "The end"));
  const reward = turn.rewards[turn.seat];
  const words = turn.error || turn.dropout ? (turn.mishap ?? "invalid") : [moveText(turn, 80), turn.mishap].filter(Boolean).join(": ");
  return h("div", "",
    policies.length > 1 && h("span", "seat", turn.anonymous ? "?" : turn.seat),
    h("span", `move ${turn.error || turn.mishap ? "bad" : ""}`, words),
    Boolean(reward) && h("span", tone(reward), signed(reward)));
}

function showTurn(wanted) {
  const { sides, asSeat } = replay;
  const at = (replay.at = clamp(wanted, lastTurn()));
  for (const side of sides) side.show(at, asSeat, sides.length > 1);
  sides.forEach((side, place) => side.episode.turns.forEach((turn, line) => {
    $("moves").children[line].children[place + 1].classList.toggle("unseen", asSeat && side.mayBeSecret(turn));
  }));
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

function openEpisode(row, beside) {
  if (row) location.hash = address(row, beside, 0);
}

/** The list's next episode, or its previous one. Side by side, it is the next that the same two runs both played. */
function openNext(direction) {
  const { row, beside } = replay;
  const ahead = direction > 0 ? list.shown.slice(list.chosen + 1) : list.shown.slice(0, list.chosen).reverse();
  if (!beside) return openEpisode(ahead[0]);
  const partnerOf = (next) => next.source === row.source && counterparts(next).find(({ source }) => source === beside.source);
  const next = ahead.find(partnerOf);
  if (next) openEpisode(next, partnerOf(next));
}

