// The address and the buttons. The address holds all that is on show, so it can be shared.

const POLL_MILLISECONDS = 1000;

function address(row, beside, at) {
  const parts = {
    id: row?.id,
    beside: beside?.id,
    turn: row && at + 1,
    view: row && replay.asSeat && "seat",
    filter: $("filter").value,
    sort: list.order !== FIRST_ORDER && list.order,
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

function arrangeAs(place) {
  const [filter, order] = [place.get("filter") ?? "", place.get("sort") ?? FIRST_ORDER];
  if (filter === $("filter").value && order === list.order) return;
  $("filter").value = filter;
  Object.assign(list, { order, chosen: 0 });
  arrange();
}

async function followAddress() {
  const asked = location.hash;
  const place = new URLSearchParams(asked.slice(1));
  // `episode=3` counts from the top of the page, as the addresses of earlier releases do.
  const row = rowNamed(place.get("id")) ?? index.rows.find((each) => String(each.place) === place.get("episode"));
  const other = row && rowNamed(place.get("beside"));
  const [episode, second] = await Promise.all([row, other !== row && other].map((each) => each && readReplay(each)));
  if (asked !== location.hash) return; // another episode was asked for meanwhile
  followed.address = asked;
  $("status").hidden = true;
  const isFound = episode && (!place.has("beside") || second || other === row);
  $("missing").hidden = Boolean(isFound) || !["id", "episode", "beside"].some((part) => place.has(part));
  $("list").hidden = Boolean(episode);
  $("replay").hidden = !episode;
  arrangeAs(place);
  if (!episode) {
    Object.assign(replay, { row: null, beside: null });
    return choose(list.chosen);
  }
  list.chosen = Math.max(0, placeInList(row));
  replay.asSeat = place.get("view") === "seat";
  showMoves(false);
  showEpisodes(row, second ? other : null, [episode, second]);
  showTurn(place.get("turn") - 1);
}

const showList = () => (location.hash = address());

/** An open replay is left as it is, even if a resumed run has dropped its episode. */
async function update() {
  const hasChanged = await readIndex().catch((error) => (isLive ? null : Promise.reject(error)));
  $("gone").hidden = hasChanged !== null;
  if (hasChanged) {
    drawCurve();
    updateList();
    if (replay.row) updateReplay();
  }
  if (isLive) setTimeout(update, POLL_MILLISECONDS);
}

// A button that was clicked gives up the focus, or Enter would press it again and not open the chosen episode.
document.addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
window.addEventListener("hashchange", followAddress);
$("filter").oninput = rearrange;
$("previous-page").onclick = LIST_KEYS.arrowleft;
$("next-page").onclick = LIST_KEYS.arrowright;
$("previous-turn").onclick = REPLAY_KEYS.arrowleft;
$("next-turn").onclick = REPLAY_KEYS.arrowright;
$("turns").onclick = REPLAY_KEYS.t;
$("pair").onclick = REPLAY_KEYS.s;
$("partner").onchange = () => setBeside(rowNamed($("partner").value));
$("back").onclick = showList;
$("slider").oninput = () => showTurn($("slider").valueAsNumber);
$("as-referee").onclick = () => setView(false);
$("as-seat").onclick = () => setView(true);
await update();
await followAddress();
