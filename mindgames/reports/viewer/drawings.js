// How a position is drawn. A drawing takes a frame: {episode, at, state, next, turn, seat, asSeat}.
// `turn` and `next` are absent at the end of the game; `seat` is then the last to have moved.

const labelled = (label, ...content) => h("div", "labelled", h("h3", "", label), ...content);

// Hanabi

const SUITS = { R: "red", Y: "yellow", G: "green", W: "white", B: "blue" };

function card(name, classes = "") {
  const [suit, rank] = name;
  const element = h("div", `card ${SUITS[suit]} ${classes}`, h("small", "", suit), h("b", "", rank));
  element.title = `${SUITS[suit]} ${rank}`;
  return element;
}

/** The back of a card shows a colour or a rank only once the seat has been told that it can be no other. */
function cardBack(knowledge) {
  const [suits, ranks] = [knowledge.replace(/[^A-Z]/g, ""), knowledge.replace(/\D/g, "")];
  const suit = suits.length === 1 ? suits : "";
  return h("div", `card back ${SUITS[suit] ?? ""}`, h("small", "", suit), h("b", "", ranks.length === 1 ? ranks : "?"));
}

/** A `?` is where the prompt rules nothing in or out. */
function possibilities(knowledge, everything) {
  const mark = (symbol) => h("i", `${SUITS[symbol] ?? ""} ${knowledge.includes(symbol) ? "" : "out"}`, symbol);
  const row = (pattern) => h("div", "", knowledge.match(pattern) ? everything.match(pattern).map(mark) : h("i", "", "?"));
  return h("div", "knowledge", row(/[A-Z]/g), row(/\d/g));
}

function isTouched({ turn }, seat, slot, name) {
  if (!turn?.move || turn.error) return false;
  const [verb, target, clue] = turn.move.split(" ");
  if (verb !== "hint") return seat === turn.seat && slot === Number(target);
  return seat === Number(target) && (clue === name[1] || clue === SUITS[name[0]]);
}

function hand(frame, seat, everything) {
  const { episode, state, turn, asSeat } = frame;
  const told = asSeat && (turn ?? episode).told; // where the prompt says other than what hints leave possible
  const slots = state.hands[seat].map((name, slot) => {
    const [knowledge, remark] = told ? told[seat][slot] : [state.knowledge[seat][slot], ""];
    const face = asSeat && seat === frame.seat ? cardBack(knowledge) : card(name);
    return h("div", `slot ${isTouched(frame, seat, slot, name) ? "touched" : ""}`,
      face, possibilities(knowledge, everything), h("small", "remark", remark));
  });
  const moving = turn?.seat === seat && !turn.anonymous;
  const owner = h("div", "owner", h("b", "", `Seat ${seat}`), h("span", "", episode.policies[seat]), moving && h("em", "", "to move"));
  return h("div", `hand ${moving ? "moving" : ""}`, owner, h("div", "cards", slots));
}

/** Tokens and lives begin full, and nothing is yet ruled out. */
const opening = ({ episode, state }) => episode.turns[0]?.state ?? state;

function hanabiSupplies(frame) {
  const tokens = (kind, label, key, symbol) => {
    const marks = times(opening(frame)[key], (index) => h("i", index < frame.state[key] ? "" : "out", symbol));
    return h("div", kind, h("h3", "", `${label} ${frame.state[key]}`), h("span", "tokens", marks));
  };
  return h("div", "supplies", tokens("lives", "Lives", "lives", "♥"), tokens("hints", "Hints", "info_tokens", "●"));
}

function drawHanabi(frame) {
  const { state } = frame;
  const piles = Object.entries(state.fireworks).map(([suit, height]) => card([suit, height], height ? "" : "empty"));
  const discards = Object.keys(state.fireworks).flatMap((suit) => state.discards.filter((name) => name[0] === suit).sort());
  return h("div", `hanabi ${state.hands.length > 2 ? "crowded" : ""}`,
    h("div", "centre",
      labelled(`Fireworks ${state.kept_score}`, h("div", "cards piles", piles)),
      labelled("Deck", h("div", `card back deck ${state.deck_size ? "" : "empty"}`, h("b", "", state.deck_size)))),
    h("div", "hands", state.hands.map((_, seat) => hand(frame, seat, opening(frame).knowledge[0][0]))),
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

/** The actions that were made, a group for each call. */
function arrows(turn) {
  const call = (actions) => h("div", "call", actions.map((action) => Object.hasOwn(ARROWS, action) && h("kbd", "", ARROWS[action])));
  return h("div", "actions", (turn?.calls ?? []).map(call));
}

function drawTetris({ state, next, turn }) {
  // The piece that was dealt after a clear never came into play.
  const drawn = ({ board: cells, success }) => board(success ? cells.replaceAll("X", "_") : cells);
  const boards = turn ? [labelled("Position", drawn(state)), labelled("After the move", drawn(next))] : labelled("At the end", drawn(state));
  const { steps, lines } = next ?? state;
  return h("div", "tetris",
    h("div", "boards", boards), arrows(turn), h("p", "muted", `Actions so far: ${steps}. Lines cleared: ${lines}.`));
}

// Any other game

/** The states that the last move, and the seat's own last move, were made in. An invalid reply changes none. */
function earlierStates({ episode, at, seat, state }) {
  const now = JSON.stringify(state);
  const moved = (isWanted) => episode.turns.slice(0, at).findLast((turn) => isWanted(turn) && JSON.stringify(turn.state) !== now);
  return [moved(() => true), moved((turn) => turn.seat === seat)].filter(Boolean).map((turn) => turn.state);
}

/** Nothing says which parts of an unknown game's state are secret, so its seat sees its prompt and no more. */
function drawAny(frame) {
  const { episode, at, turn, seat, asSeat } = frame;
  if (!asSeat) return h("div", "state", drawValue(frame.state, earlierStates(frame)));
  const own = episode.turns.slice(0, at).filter((each) => each.seat === seat && !each.dropout);
  const textOf = (numbers) => episode.messages[numbers?.at(-1)]?.content;
  const seen = (text, earlier, label) => h("div", "state", label && h("h3", "", label), h("div", "log", drawValue(text ?? null, earlier)));
  const now = turn ? textOf(turn.messages) : (episode.final_view ?? textOf(own.at(-1)?.answers));
  // The marks, too, come only from what this seat was shown.
  if (isKnown(now)) return seen(now, [textOf(own.findLast((each) => !each.error)?.messages)]);
  return seen(textOf(own.at(-1)?.messages), [], `Seat ${seat}'s last prompt. What it saw next is not recorded`);
}

// A rollout of NeMo Gym's, which holds no state: only what the environment told the model

function observation({ content }) {
  const rows = content.match(/(?<=^|\n|")[_#X]{2,40}(?:(?:\n|\\n)[_#X]{2,40})+(?=$|\n|")/); // in text, or in a tool's JSON
  return rows ? board(rows[0].replaceAll("\\n", "\n")) : drawValue(content);
}

function drawRollout({ episode: { messages, turns }, turn }) {
  const told = (label, message) => message && message.role !== "assistant" && labelled(label, observation(message));
  const answer = turn && messages.slice(turn.seen + 1, turns[turns.indexOf(turn) + 1]?.seen).at(-1);
  const shown = turn ? [told("Position", messages[turn.seen - 1]), told("After the move", answer)] : told("At the end", messages.at(-1));
  return h("div", "tetris", h("div", "boards", shown), arrows(turn));
}

/** `vitals` go in the caption, which never scrolls away. */
const DRAWINGS = {
  hanabi: { picture: drawHanabi, vitals: hanabiSupplies },
  tetris: { picture: drawTetris },
  rollout: { picture: drawRollout },
  any: { picture: drawAny },
};

