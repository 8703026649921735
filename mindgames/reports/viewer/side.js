// One episode at one turn: its caption, its position and its texts. A replay shows one such side, or two.

const LONG_TEXT = 2000; // characters of reasoning or reply, beyond which the prompt gives up its room
const reading = { open: new Set(), grown: null }; // kept from turn to turn

class Side {
  constructor(row, episode) {
    Object.assign(this, { row, episode });
    this.caption = h("div", "caption");
    this.caption.setAttribute("aria-live", "polite");
    this.seats = h("div", "seats");
    this.drawing = h("div", "drawing");
    this.answers = h("div", "answers");
    this.position = h("div", "position", this.seats, this.drawing, this.answers);
    this.text = h("div", "text");
    this.element = h("article", "side", this.caption, this.position, this.text);
  }

  show(at, asSeat, named) {
    const { row, episode } = this;
    const { turns } = episode;
    const turn = turns[at];
    const stateAt = (place) => turns[place]?.state ?? episode.state;
    this.seat = (turn ?? turns.at(-1))?.seat ?? 0;
    const frame = { episode, turn, seat: this.seat, asSeat, state: stateAt(at), next: turn && stateAt(at + 1) };
    const { picture, vitals } = DRAWINGS[episode.drawing] ?? DRAWINGS.any;
    const previous = turns[Math.min(at, turns.length) - 1];
    fill(this.caption,
      named && h("div", "name", h("b", "", runName(row)), facts(row)),
      turn ? moveCaption(turn, asSeat) : endCaption(row),
      previous?.mishap && (asSeat || !turn) && h("p", "previous bad", `Just before, seat ${previous.seat}: ${previous.event}`),
      vitals?.(frame));
    fill(this.seats, (row.seats ?? []).map((name, seat) => seatChip(name, seat, frame)));
    fill(this.drawing, picture(frame), !turn && h("div", `stamp ${OUTCOMES[row.outcome] ?? "muted"}`, "Game over"));
    this.drawing.classList.toggle("over", !turn);
    fill(this.answers, turn && answers(episode, turn));
    fill(this.text, turn ? exchange(episode, turn) : ending(row, episode));
    this.text.classList.toggle("long", (turn?.reasoning ?? "").length + (turn?.text ?? "").length > LONG_TEXT);
    if (overflows(this.position)) this.drawing.querySelector(".moving")?.scrollIntoView({ block: "nearest" });
  }
}

const overflows = (element) => element.scrollHeight > element.clientHeight + 1;
const runName = (row) => (row.seats?.length ? `${row.run}: ${row.seats.join(", ")}` : row.run);

/** The reason waits for the end, since it may name what a seat could not see. */
function facts(row) {
  const fact = (name) => isKnown(row[name]) && h("span", name, `${name} `, h("b", "", number(row[name])));
  return h("span", "facts", outcomePill(row), (row.winner ? ["winner"] : ["score", "reward"]).map(fact));
}

/** Who sits in a seat, and at the end what it scored. */
function seatChip(name, seat, { episode, turn }) {
  const score = !turn && episode.scores?.[seat];
  return h("div", turn?.seat === seat ? "to-move" : "",
    h("span", "muted", `Seat ${seat}`), h("b", "", name), typeof score === "number" && h("span", "", `score ${number(score)}`));
}

function moveCaption(turn, asSeat) {
  const reward = turn.rewards[turn.seat];
  const event = asSeat ? (turn.unseen ?? turn.event) : turn.event;
  return [
    h("div", "headline",
      h("span", "muted", `Seat ${turn.seat}`),
      h("b", "", turn.move?.slice(0, 200) ?? "no move"),
      Boolean(reward) && h("span", `pill ${tone(reward)}`, `reward ${signed(reward)}`)),
    h("p", `event ${turn.error || turn.mishap ? "bad" : ""}`, turn.error ? `Invalid: ${turn.error}. ` : "", event),
  ];
}

function endCaption(row) {
  const figure = isKnown(row.score) ? "score" : "reward";
  const result = row.winner ? `winner ${row.winner}` : `${figure} ${number(row[figure])}`;
  return [
    h("div", "headline", h("b", "", "The end"), outcomePill(row), h("span", "muted", result)),
    h("p", "event reason", row.reason),
  ];
}

/** Its heading gives it the whole column. Clicked or scrolled, it has the focus, and so takes Home and End. */
function panel(name, title, detail, ...content) {
  const body = h("div", "content", content);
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

function ending(row, { policies, rewards, options }) {
  const metrics = Object.fromEntries(Object.entries(row.metrics).map(([name, value]) => [name, number(value)]));
  const result = { policies, rewards, ...(isKnown(row.invalid) && { "invalid replies": row.invalid }), ...metrics };
  return [panel("result", "Result", "", drawValue(result)), panel("options", "Options", "", drawValue(options))];
}

