// One episode at one turn: its caption, its position and its texts. A replay shows one such side, or two.

const LONG_TEXT = 2000; // characters of reasoning or reply, beyond which the prompt gives up its room
const LOGS = ["prompt", "closing"]; // the panels that open at their newest line
const reading = { open: new Set(), grown: null }; // kept from turn to turn

class Side {
  constructor(row, episode) {
    Object.assign(this, { row: { ...row }, episode }); // the list's own row takes another result as the filter changes
    this.caption = h("div", "caption");
    this.caption.setAttribute("aria-live", "polite");
    this.seats = h("div", "seats");
    this.drawing = h("div", "drawing");
    this.answers = h("div", "answers");
    this.position = h("div", "position", this.seats, this.drawing, this.answers);
    this.text = h("div", "text");
    this.element = h("article", "side", this.caption, this.position, this.text);
  }

  /** In a game with no drawing of its own, another seat's move may be a sealed bid, or the place of a ship. */
  mayBeSecret(turn) {
    return this.episode.drawing === "any" && turn.seat !== this.seat;
  }

  /** If only the view has changed, the texts are left alone, and what was being read stays where it is. */
  show(at, asSeat, named) {
    const { row, episode } = this;
    const { turns } = episode;
    const turn = turns[at];
    const isSameTurn = at === this.at;
    const [scrolled, textTop] = [this.element.scrollTop, this.text.offsetTop];
    const isAtTheTexts = scrolled > 0 && textTop < scrolled + this.element.clientHeight;
    const stateAt = (place) => turns[place]?.state ?? episode.state;
    Object.assign(this, { at, seat: (turn ?? turns.at(-1))?.seat ?? 0 });
    const frame = { episode, at, turn, seat: this.seat, asSeat, state: stateAt(at), next: turn && stateAt(at + 1) };
    const { picture, vitals } = DRAWINGS[episode.drawing] ?? DRAWINGS.any;
    const previous = turns[Math.min(at, turns.length) - 1];
    const isRecalled = previous?.mishap && (asSeat ? !this.mayBeSecret(previous) : !turn);
    fill(this.caption,
      named && h("div", "name", h("b", "", runName(row)), facts(row)),
      turn ? moveCaption(turn, asSeat) : endCaption(row),
      isRecalled && h("p", "previous bad", `Just before, ${seatName(previous).toLowerCase()}: ${previous.event}`),
      vitals?.(frame));
    fill(this.seats, (row.seats ?? []).map((name, seat) => seatChip(name, seat, frame)));
    fill(this.drawing, picture(frame), !turn && h("div", `stamp ${OUTCOMES[row.outcome] ?? "muted"}`, "Game over"));
    this.drawing.classList.toggle("over", !turn);
    if (!isSameTurn) {
      fill(this.answers, turn && answers(episode, turn));
      fill(this.text, turn ? exchange(episode, turn) : ending(row, episode, this.seat));
      this.text.classList.toggle("long", (turn?.reasoning ?? "").length + (turn?.text ?? "").length > LONG_TEXT);
      if (overflows(this.position)) this.drawing.querySelector(".moving")?.scrollIntoView({ block: "nearest" });
    } else if (isAtTheTexts) this.element.scrollTop = scrolled + this.text.offsetTop - textTop;
    showNewest(isSameTurn ? this.drawing : this.element);
  }
}

const runName = (row) => (row.seats?.length ? `${row.run}: ${row.seats.join(", ")}` : row.run);
const seatName = (turn) => (turn.anonymous ? "A seat" : `Seat ${turn.seat}`);
const result = (row) => [row.player && h("b", "player", row.player), outcomePill(row)];

/** The reason waits for the end, since it may name what a seat could not see. */
function facts(row) {
  const fact = (name) => isKnown(row[name]) && h("span", name, `${name} `, h("b", "", number(row[name])));
  return h("span", "facts", result(row), ["score", "reward"].map(fact));
}

/** Who sits in a seat, and at the end what it scored. */
function seatChip(name, seat, { episode, turn }) {
  const score = !turn && episode.scores?.[seat];
  return h("div", turn?.seat === seat && !turn.anonymous ? "to-move" : "",
    h("span", "muted", `Seat ${seat}`), h("b", "", name), typeof score === "number" && h("span", "", `score ${number(score)}`));
}

/** A reply may name no move, or an empty one, and a game may spell its moves as something other than text. */
function moveText({ move, dropout }, most) {
  if (dropout) return "out of context";
  const text = typeof move === "string" ? move.trim() : isKnown(move) && JSON.stringify(move);
  return text?.length > most ? `${text.slice(0, most)}…` : text || "no move";
}

function moveCaption(turn, asSeat) {
  const reward = turn.rewards[turn.seat];
  const event = asSeat ? (turn.unseen ?? turn.event) : turn.event;
  return [
    h("div", "headline",
      h("span", "muted", seatName(turn)),
      h("b", "", moveText(turn, 200)),
      Boolean(reward) && h("span", `pill ${tone(reward)}`, `reward ${signed(reward)}`)),
    turn.talk && h("p", "talk", turn.talk),
    h("p", `event ${turn.error || turn.mishap ? "bad" : ""}`, turn.error ? `Invalid: ${turn.error}. ` : "", event),
  ];
}

function endCaption(row) {
  const figure = ["score", "reward"].find((name) => isKnown(row[name]));
  return [
    h("div", "headline end", h("b", "", "The end"), h("span", "facts", result(row), figure && h("span", "", `${figure} ${number(row[figure])}`))),
    h("p", "event reason", row.reason),
  ];
}

/** Its heading gives it the whole column. Clicked or scrolled, it has the focus, and so takes Home and End. */
function panel(name, title, detail, ...content) {
  const body = h("div", `content ${LOGS.includes(name) ? "log" : ""}`, content);
  body.tabIndex = 0;
  body.addEventListener("wheel", () => body.focus({ preventScroll: true }), { passive: true });
  const grow = h("button", "", title);
  grow.title = "Give this the whole column, or share it again";
  grow.onclick = () => {
    reading.grown = reading.grown === name ? null : name;
    for (const each of document.querySelectorAll(".panel")) each.classList.toggle("grown", each.classList.contains(reading.grown));
  };
  return h("section", `panel ${name} ${reading.grown === name ? "grown" : ""}`, h("h2", "", grow, h("span", "", detail)), body);
}

function exchange(episode, turn) {
  if (turn.dropout) return [panel("prompt", "Prompt", "", h("span", "muted", "It was too long for the model, and is not recorded."))];
  const { usage } = turn;
  const amount = (value, unit) => (typeof value === "number" ? `${Number(value.toPrecision(6))} ${unit}` : "");
  const seconds = usage.seconds && Number(usage.seconds.toPrecision(3));
  const details = [amount(usage.completion_tokens, "tokens"), amount(seconds, "s"), amount(usage.cost, "credits")];
  const ended = turn.finish_reason === "length" ? "cut off" : turn.finish_reason;
  return [
    panel("prompt", "Prompt", amount(usage.prompt_tokens, "tokens"), promptParts(episode, turn)),
    turn.reasoning && panel("reasoning", "Reasoning", amount(usage.reasoning_tokens, "tokens"), h("pre", "", turn.reasoning)),
    panel("reply", "Reply", [...details, turn.provider, ended].filter(Boolean).join(" · "), h("pre", "", turn.text)),
    turn.note && panel("note", "Note", `only seat ${turn.seat} reads it, on its next turn`, h("pre", "", turn.note)),
  ].filter(Boolean);
}

function ending(row, { policies, rewards, options, final_view: seen }, seat) {
  const metrics = Object.fromEntries(Object.entries(row.metrics).map(([name, value]) => [name, number(value)]));
  const figures = { policies, rewards, ...(isKnown(row.invalid) && { "invalid replies": row.invalid }), ...metrics };
  return [
    seen && panel("closing", "Closing words", `as seat ${seat} sees the end`, drawText(seen)),
    panel("result", "Result", "", drawValue(figures)),
    panel("options", "Options", "", drawValue(options)),
  ];
}

