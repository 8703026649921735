// The page's data. A written page holds it all, and that of `view --watch` asks its server.

const isLive = !$("index");
const index = { edition: "", rows: [], points: [], notes: [] };

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const ask = async (what, question) => unpack(await (await fetch(`${what}?${new URLSearchParams(question)}`)).text());

/** Whether anything has changed. The server sends only what is new, unless its index is another edition. */
async function readIndex() {
  const { edition, rows, points, notes } = index;
  const news = await (isLive ? ask("news", { edition, rows: rows.length, points: points.length }) : unpack($("index").textContent));
  const goesOn = news.edition === edition;
  if (goesOn && !news.rows.length && !news.points.length && `${news.notes}` === `${notes}`) return false;
  Object.assign(index, news, goesOn && { rows: rows.concat(news.rows), points: points.concat(news.points) });
  index.rows.sort((a, b) => a.source - b.source).forEach((row, place) => (row.place = place));
  return true;
}

/** Null if a watched run no longer has it, or the server has gone. */
function readReplay(row) {
  if (!isLive) return unpack($("episodes").children[row.place].textContent);
  return ask("replay", { id: row.id }).then(({ replay }) => replay, () => null);
}

/** A second copy of a game has `-2` after its name, and the first will do in its place. */
const rowNamed = (id) => index.rows.find((row) => row.id === id) ?? index.rows.find((row) => row.id === id?.split("-")[0]);

