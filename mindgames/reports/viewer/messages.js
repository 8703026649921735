// A turn's prompt, and what answered its reply.

/** A turn holds only what follows the prompt of the turn that it continues, which is always the same seat's. */
function promptOf({ turns, messages }, turn) {
  if (!turn.messages) return messages.slice(0, turn.seen);
  const parts = [];
  for (let each = turn; each; each = turns[each.continues]) parts.push(each.messages);
  return parts.reverse().flat().map((place) => messages[place]);
}

/** It is drawn once it is opened, and then stays open from turn to turn. */
function folded(name, title, draw) {
  const element = h("details", `message ${name}`, h("summary", "", title));
  const show = () => element.children.length > 1 || element.append(h("div", "", draw()));
  if ((element.open = reading.open.has(name))) show();
  element.firstChild.onclick = () => {
    reading.open[element.open ? "delete" : "add"](name);
    show();
  };
  return element;
}

function message({ role, content, tool_call_id: id, tool_calls: calls, ...rest }) {
  const line = (call) => (call.function ? `${call.id}: ${call.function.name} ${call.function.arguments}` : call);
  const texts = [content ?? "", ...(calls ?? []).map(line), ...(Object.keys(rest).length ? [rest] : [])];
  const blocks = texts.map((text) => drawText(typeof text === "string" ? text : JSON.stringify(text, null, 2)));
  const element = h("details", "message", h("summary", "", role, id && h("span", "muted", ` ${id}`)), blocks);
  element.open = role !== "system" || reading.open.has("rules");
  if (role === "system") element.firstChild.onclick = () => void reading.open[element.open ? "delete" : "add"]("rules");
  return element;
}

function toolSchema({ function: { name, description, parameters } }) {
  return [h("b", "", name), h("pre", "", description), h("pre", "muted", JSON.stringify(parameters))];
}

/** Of a conversation, what has come since the seat's last reply is open, and the rest is folded. */
function promptParts(episode, turn) {
  const { tools } = episode;
  const prompt = promptOf(episode, turn);
  const old = tools || isKnown(turn.continues) ? prompt.findLastIndex(({ role }) => role === "assistant") + 1 : 0;
  return [
    tools && folded("tools", `tools: ${tools.map((tool) => tool.function.name).join(", ")}`, () => tools.map(toolSchema)),
    old > 0 && folded("earlier", `${old} earlier messages`, () => prompt.slice(0, old).map(message)),
    prompt.slice(old).map(message),
  ];
}

/** An invalid reply is refused whole, so each of its calls is marked. */
function toolCall(call, result, refusedWhole) {
  const malformed = isKnown(call.malformed);
  const fault = malformed ? "malformed" : (call.bad || refusedWhole) && "refused";
  const given = malformed ? h("pre", "", call.malformed) : drawValue(Object.fromEntries(call.arguments));
  return h("div", `tool-call ${fault ? "faulty" : ""}`,
    h("div", "asked", h("div", "called", h("b", "", call.name), fault && h("span", "pill bad", `${fault}: the model's fault`)), given),
    h("div", "returned", result ?? h("span", "muted", "This call was not made.")));
}

function answers({ messages }, { toolCalls = [], answers = [], error }) {
  const texts = answers.map((place) => drawText(messages[place].content));
  const rest = texts.slice(toolCalls.length);
  const refusedWhole = Boolean(error) && !toolCalls.some((call) => call.bad);
  return [
    toolCalls.length > 0 && labelled("Calls and results", toolCalls.map((call, place) => toolCall(call, texts[place], refusedWhole))),
    rest.length > 0 && labelled("The game answers", rest.map((text) => h("div", "returned", text))),
  ];
}

