// The keys. An action that returns false leaves its key to the browser.

const ROWS_A_PAGE = 10; // of the list or of the turns, for PageUp and PageDown
const LINE_PIXELS = 40;

const focusedPane = () => document.activeElement.closest(".content, .log");
const areTurnsOpen = () => $("moves").classList.contains("open");
const isInTurns = () => areTurnsOpen() || (document.activeElement === $("moves") && Boolean($("moves").offsetParent));

/** Home and End belong to a text that is being read, if it has more than fits. */
function toEdge(top, turn) {
  const pane = focusedPane();
  if (pane && overflows(pane)) pane.scrollTop = top * pane.scrollHeight;
  else showTurn(turn);
}

/** Up and down move through the list of turns, if it is open or was clicked. Otherwise they scroll the first thing on each side that can go on. */
function moveDown(direction, byPage) {
  if (document.activeElement === $("partner")) return false;
  if (isInTurns()) return showTurn(replay.at + direction * (byPage ? ROWS_A_PAGE : 1));
  const canGoOn = (pane) => pane && getComputedStyle(pane).overflowY === "auto"
    && (direction > 0 ? pane.scrollHeight - pane.clientHeight - pane.scrollTop : pane.scrollTop) > 1;
  const texts = [".reasoning .content", ".reply .content", ".content"];
  const panesOf = ({ element, position }) => [element, position, ...texts.flatMap((each) => [...element.querySelectorAll(each)])];
  const panes = canGoOn(focusedPane()) ? [focusedPane()] : replay.sides.map((side) => panesOf(side).find(canGoOn));
  for (const pane of panes.filter(Boolean)) {
    const covered = pane.querySelector(".caption")?.offsetHeight ?? 0;
    pane.scrollTop += direction * (byPage ? Math.max(LINE_PIXELS, pane.clientHeight - covered - LINE_PIXELS) : LINE_PIXELS);
  }
}

const LIST_KEYS = {
  arrowdown: () => choose(list.chosen + 1),
  arrowup: () => choose(list.chosen - 1),
  pagedown: () => choose(list.chosen + ROWS_A_PAGE),
  pageup: () => choose(list.chosen - ROWS_A_PAGE),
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
  arrowdown: () => moveDown(1, false),
  arrowup: () => moveDown(-1, false),
  pagedown: () => moveDown(1, true),
  pageup: () => moveDown(-1, true),
  home: () => toEdge(0, 0),
  end: () => toEdge(1, lastTurn()),
  enter: () => areTurnsOpen() && showMoves(false),
  n: () => openNext(1),
  p: () => openNext(-1),
  v: () => setView(!replay.asSeat),
  s: () => setBeside(replay.beside ? null : counterparts(replay.row)[0]),
  t: () => void ($("turns").offsetParent && showMoves()),
  escape: () => (areTurnsOpen() ? showMoves(false) : showList()),
};

document.addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  const inList = $("replay").hidden;
  const typing = inList && event.target === $("filter") && !["arrowdown", "arrowup", "enter"].includes(key);
  const pressing = key === "enter" && event.target.tagName === "BUTTON";
  const action = (inList ? LIST_KEYS : REPLAY_KEYS)[key];
  if (!action || typing || pressing || event.ctrlKey || event.metaKey || event.altKey) return;
  const focused = document.activeElement;
  if (action() === false) return;
  event.preventDefault();
  if (focused === document.activeElement && !focusedPane() && !isInTurns()) focused.blur();
});

