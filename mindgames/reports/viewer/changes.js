// How each deal of a training folder came out after training, against before.

/** The filter's words, and the values of `change` that each keeps. They keep a deal's rows from after training. */
const CHANGES = { changed: ["better", "worse"], better: ["better"], worse: ["worse"] };

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Gives both stages' rows a `change` and a `gain` in score, and returns each deal's change. Success counts first. */
function markChanges() {
  const deals = new Map();
  for (const row of index.rows.filter((each) => ["before", "after"].includes(each.stage) && isKnown(each.score))) {
    const key = `${row.deal} ${row.folder}`;
    if (!deals.has(key)) deals.set(key, { before: [], after: [] });
    deals.get(key)[row.stage].push(row);
  }
  return [...deals.values()].filter(({ before, after }) => before.length && after.length).map(({ before, after }) => {
    const rise = (name) => Number((mean(after.map((row) => row[name])) - mean(before.map((row) => row[name]))).toFixed(9));
    const [gain, lead] = [rise("score"), rise("success") || rise("score")];
    const change = lead > 0 ? "better" : lead < 0 ? "worse" : "same";
    for (const row of [...before, ...after]) Object.assign(row, { change, gain });
    return change;
  });
}

const filterWords = () => $("filter").value.split(/\s+/).filter(Boolean);
const isChangeWord = (word) => Object.hasOwn(CHANGES, word.toLowerCase());

/** A button writes its word in the filter, so that the address keeps it, and puts the largest changes first. */
function showChanges(changes) {
  const chosen = filterWords().find(isChangeWord)?.toLowerCase() ?? "all";
  $("changes").hidden = !changes.length;
  for (const button of $("changes").querySelectorAll("button")) {
    const word = button.value;
    if (word !== "all") button.lastChild.textContent = changes.filter((change) => CHANGES[word].includes(change)).length.toLocaleString("en");
    button.setAttribute("aria-pressed", word === chosen);
    button.onclick = () => {
      $("filter").value = [...(word === "all" ? [] : [word]), ...filterWords().filter((each) => !isChangeWord(each))].join(" ");
      list.order = { all: FIRST_ORDER, worse: "gain" }[word] ?? "-gain";
      $("filter").oninput();
    };
  }
}

