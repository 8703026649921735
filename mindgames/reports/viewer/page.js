// The address, the buttons and the keys. The address holds all that is on show, so it can be shared.

function address(row, beside, at) {
  const parts = {
    id: row?.id,
    beside: beside?.id,
    turn: row && at + 1,
    view: row && replay.asSeat && "seat",
    filter: $("filter").value,
    sort: list.sort && (list.direction < 0 ? "-" : "") + list.sort.name,
  };
  return `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value))}`;
}

const followed = { address: null, retry: 0 };

function writeAddress() {
  clearTimeout(followed.retry);
  if (location.hash !== followed.address) return; // another place has been asked for, and is on its way
  const wanted = address(replay.row, replay.beside, replay.at);
  try {
    history.replaceState(null, "", wanted);
  } catch {
    // A browser may refuse, or ignore, the many changes of a key that is held down.
  }
  followed.address = location.hash;
  if ((location.hash || "#") !== wanted) followed.retry = setTimeout(writeAddress, 500);
}

/** A second copy of a game has `-2` after its name, and the first will do in its place. */
const rowNamed = (id) => rows.find((row) => row.id === id) ?? rows.find((row) => row.id === id?.split("-")[0]);

function arrangeAs(place) {
  const [filter, order] = [place.get("filter") ?? "", place.get("sort") ?? ""];
  const sort = shownColumns.find(({ name }) => name === order.replace(/^-/, "")) ?? null;
  const direction = order.startsWith("-") ? -1 : 1;
  if (filter === $("filter").value && sort === list.sort && direction === list.direction) return;
  $("filter").value = filter;
  Object.assign(list, { sort, direction });
  arrange();
}

async function followAddress() {
  const asked = location.hash;
  const place = new URLSearchParams(asked.slice(1));
  // `episode=3` counts from the top of the page, as the addresses of earlier releases do.
  const row = rowNamed(place.get("id")) ?? rows.find((each) => String(each.place) === place.get("episode"));
  const other = row && rowNamed(place.get("beside"));
  const beside = other === row ? undefined : other;
  const load = async (each) => new Side(each, await unpack($("episodes").children[each.place]));
  const sides = await Promise.all([row, beside].filter(Boolean).map(load));
  if (asked !== location.hash) return; // another episode was asked for meanwhile
  followed.address = asked;
  $("status").hidden = true;
  $("missing").hidden = place.has("beside") ? Boolean(other) : Boolean(row) || !(place.has("id") || place.has("episode"));
  $("list").hidden = Boolean(row);
  $("replay").hidden = !row;
  arrangeAs(place);
  if (!row) {
    Object.assign(replay, { row: null, beside: null });
    return choose(list.chosen);
  }
  list.chosen = Math.max(0, list.shown.indexOf(row));
  replay.asSeat = place.get("view") === "seat";
  showMoves(false);
  showEpisodes(row, beside, sides);
  showTurn(place.get("turn") - 1);
}

const showList = () => (location.hash = address());

/** Home and End belong to a text that is being read, if it has more than fits. */
function toEdge(top, turn) {
  const pane = document.activeElement.closest(".content");
  if (pane && overflows(pane)) pane.scrollTop = top * pane.scrollHeight;
  else showTurn(turn);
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
  home: () => toEdge(0, 0),
  end: () => toEdge(1, lastTurn()),
  n: () => openEpisode(list.shown[list.chosen + 1]),
  p: () => openEpisode(list.shown[list.chosen - 1]),
  v: () => setView(!replay.asSeat),
  s: () => setBeside(replay.beside ? null : counterparts(replay.row)[0]),
  t: () => $("turns").offsetParent && showMoves(),
  escape: () => ($("moves").classList.contains("open") ? showMoves(false) : showList()),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const inList = $("replay").hidden;
  const typing = inList && event.target === $("filter") && !["arrowdown", "arrowup", "enter"].includes(key);
  const pressing = key === "enter" && event.target.tagName === "BUTTON";
  const action = (inList ? LIST_KEYS : REPLAY_KEYS)[key];
  if (!action || typing || pressing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  if (!document.activeElement.closest(".content")) document.activeElement.blur();
  action();
});
// A button that was clicked gives up the focus, or Enter would press it again and not open the chosen episode.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
window.addEventListener("hashchange", followAddress);
$("filter").oninput = () => {
  arrange();
  writeAddress();
};
$("previous-page").onclick = LIST_KEYS.arrowleft;
$("next-page").onclick = LIST_KEYS.arrowright;
$("previous-turn").onclick = REPLAY_KEYS.arrowleft;
$("next-turn").onclick = REPLAY_KEYS.arrowright;
$("turns").onclick = REPLAY_KEYS.t;
$("pair").onclick = REPLAY_KEYS.s;
$("partner").onchange = () => setBeside(rows[$("partner").value]);
$("back").onclick = showList;
$("slider").oninput = () => showTurn($("slider").valueAsNumber);
$("as-referee").onclick = () => setView(false);
$("as-seat").onclick = () => setView(true);
fill($("columns"), shownColumns.map(columnHeading));
fill($("notes"), notes.map((note) => h("p", "", note)));
await followAddress();
