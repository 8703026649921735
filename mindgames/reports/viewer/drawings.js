// How a position is drawn. A drawing takes a frame: {episode, state, next, turn, seat, asSeat}.
// `turn` and `next` are absent at the end of the game; `seat` is then the last to have moved.

/** An element. Strings become text nodes, which is what keeps a model's text from being read as HTML. */
function h(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false) element.append(child);
  }
  return element;
}

const times = (count, make) => Array.from({ length: count }, (_, index) => make(index));
const labelled = (label, ...content) => h("div", "labelled", h("h3", "", label), ...content);

// Hanabi

const SUITS = { R: "red", Y: "yellow", G: "green", W: "white", B: "blue" };

function card(name, classes = "") {
  const [suit, rank] = name;
  const element = h("div", `card ${SUITS[suit]} ${classes}`, h("small", "", suit), h("b", "", rank));
  element.title = `${SUITS[suit]} ${rank}`;
  return element;
}

/** The back of a card shows a colour or a rank only once hints have left no other. */
function cardBack(knowledge) {
  const [suits, ranks] = [knowledge.replace(/\d/g, ""), knowledge.replace(/\D/g, "")];
  const suit = suits.length === 1 ? suits : "";
  return h("div", `card back ${SUITS[suit] ?? ""}`, h("small", "", suit), h("b", "", ranks.length === 1 ? ranks : "?"));
}

function possibilities(knowledge, everything) {
  const mark = (symbol) => h("i", `${SUITS[symbol] ?? ""} ${knowledge.includes(symbol) ? "" : "out"}`, symbol);
  const row = (pattern) => h("div", "", everything.match(pattern).map(mark));
  return h("div", "knowledge", row(/\D/g), row(/\d/g));
}

function isTouched({ turn }, seat, slot, name) {
  if (!turn?.move || turn.error) return false;
  const [verb, target, clue] = turn.move.split(" ");
  if (verb !== "hint") return seat === turn.seat && slot === Number(target);
  return seat === Number(target) && (clue === name[1] || clue === SUITS[name[0]]);
}

function hand(frame, seat, everything) {
  const { episode, state, turn, asSeat } = frame;
  const slots = state.hands[seat].map((name, slot) => {
    const knowledge = state.knowledge[seat][slot];
    const face = asSeat && seat === frame.seat ? cardBack(knowledge) : card(name);
    return h("div", `slot ${isTouched(frame, seat, slot, name) ? "touched" : ""}`, face, possibilities(knowledge, everything));
  });
  const moving = turn?.seat === seat;
  const owner = h("div", "owner", h("b", "", `Seat ${seat}`), h("span", "", episode.policies[seat]), moving && h("em", "", "to move"));
  return h("div", `hand ${moving ? "moving" : ""}`, owner, h("div", "cards", slots));
}

function drawHanabi(frame) {
  const { episode, state } = frame;
  const start = episode.turns[0]?.state ?? state; // tokens and lives begin full, and nothing is yet ruled out
  const tokens = (kind, key, symbol) => {
    const marks = times(start[key], (index) => h("i", index < state[key] ? "" : "out", symbol));
    return h("div", `tokens ${kind}`, marks);
  };
  const piles = Object.entries(state.fireworks).map(([suit, height]) => card([suit, height], height ? "" : "empty"));
  const discards = Object.keys(state.fireworks).flatMap((suit) => state.discards.filter((name) => name[0] === suit).sort());
  const supplies = [
    labelled(`Hints ${state.info_tokens}`, tokens("hints", "info_tokens", "●")),
    labelled(`Lives ${state.lives}`, tokens("lives", "lives", "♥")),
  ];
  return h("div", `hanabi ${state.hands.length > 2 ? "crowded" : ""}`,
    h("div", "centre",
      labelled(`Fireworks ${state.kept_score}`, h("div", "cards piles", piles)),
      labelled("Deck", h("div", `card back deck ${state.deck_size ? "" : "empty"}`, h("b", "", state.deck_size))),
      h("div", "supplies", supplies)),
    h("div", "hands", state.hands.map((_, seat) => hand(frame, seat, start.knowledge[0][0]))),
    labelled(`Discards ${discards.length}`, h("div", "cards discards", discards.map((name) => card(name)))));
}

// Tetris

const CELLS = { "#": "settled", X: "piece" };
const ARROWS = { left: "←", right: "→", down: "↓" };

function board(text) {
  const rows = text.split("\n");
  const element = h("div", "board", rows.map((row) => [...row].map((cell) => h("i", CELLS[cell] ?? ""))));
  element.style.setProperty("--columns", rows[0].length);
  element.style.setProperty("--rows", rows.length);
  return element;
}

function drawTetris({ state, next, turn }) {
  const actions = (turn?.move ?? "").split(" ").filter((word) => Object.hasOwn(ARROWS, word));
  const boards = turn
    ? [labelled("Before", board(state.board)), labelled("After", board(next.board))]
    : [labelled("At the end", board(state.board))];
  const { steps, lines } = next ?? state;
  return h("div", "tetris",
    h("div", "boards", boards),
    h("div", "actions", actions.slice(0, 200).map((action) => h("kbd", "", ARROWS[action]))),
    h("p", "muted", `Actions so far: ${steps}. Lines cleared: ${lines}.`));
}

// Any other game

const isCell = (value) => value === null || (typeof value !== "object" && String(value).length <= 3);
const isGrid = (rows) => rows.every((row) => Array.isArray(row) && row.length === rows[0].length && row.every(isCell));

function drawValue(value) {
  if (value === null || typeof value !== "object") return h("pre", value === null ? "muted" : "", String(value ?? "none"));
  if (!Array.isArray(value)) {
    return h("dl", "", Object.entries(value).map(([key, inner]) => [h("dt", "", key), h("dd", "", drawValue(inner))]));
  }
  if (value.length && isGrid(value)) {
    return h("table", "grid", value.map((row) => h("tr", "", row.map((cell) => h("td", "", String(cell ?? ""))))));
  }
  return h("div", "items", value.map(drawValue));
}

/** Nothing says which parts of an unknown game's state are secret, so its seat sees its prompt and no more. */
function drawAny({ episode, state, turn, asSeat }) {
  if (!asSeat) return h("div", "state", drawValue(state));
  const prompt = (turn ?? episode.turns.at(-1))?.messages.at(-1);
  return h("div", "state", drawValue(prompt === undefined ? null : episode.messages[prompt].content));
}

// A rollout of NeMo Gym's, which holds no state: only what the environment told the model

function observation({ content }) {
  const rows = content.match(/(?<=^|\n|")[_#X]{2,40}(?:(?:\n|\\n)[_#X]{2,40})+(?=$|\n|")/); // in text, or in a tool's JSON
  return rows ? board(rows[0].replaceAll("\\n", "\n")) : drawValue(content);
}

function drawRollout({ episode: { messages, turns }, turn }) {
  const told = (label, message) => message && message.role !== "assistant" && labelled(label, observation(message));
  const answer = turn && messages.slice(turn.seen + 1, turns[turns.indexOf(turn) + 1]?.seen).at(-1);
  const shown = turn ? [told("Before", messages[turn.seen - 1]), told("After", answer)] : told("At the end", messages.at(-1));
  return h("div", "tetris", h("div", "boards", shown));
}

const DRAWINGS = new Map([["hanabi", drawHanabi], ["tetris", drawTetris]]);

function draw(game, frame) {
  if (frame.episode.isRollout) return drawRollout(frame);
  return (DRAWINGS.get(game) ?? drawAny)(frame);
}

