// The filter's language. A word is a test of one column, as in `score>=10`, or text to find in any.

const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const EQUALITIES = { "=": true, "==": true, "!=": false };
const [AND, OR] = [/^(and|&&?)$/, /^(or|\|\|?)$/];
const SIGNS = { "≤": "<=", "≥": ">=", "≠": "!=" };

/** A size reads the same as `4x4`, `4,4` and `[4,4]`. */
const searchable = (value) => number(value).toLowerCase().replace(/(?<=\d)[x×](?=\d)/g, ",").replace(/^\[(.*)\]$/, "$1");
const filterName = (name) => name.toLowerCase().replace(/^seat (?=\d)/, "seat").replaceAll(" ", "_");
const columnNamed = (name, columns) => columns.find((column) => [column.name, column.alias ?? ""].map(filterName).includes(name));
const unquoted = (text) => text.replaceAll('"', "");

/** The player that a word names in full, or else the only one whose name holds it. */
function playerNamed(text) {
  const names = [...new Set(index.rows.flatMap((row) => row.seats ?? []))];
  const holding = /\p{L}{3}/u.test(text) ? names.filter((name) => name.toLowerCase().includes(text)) : [];
  return names.find((name) => name.toLowerCase() === text) ?? (holding.length === 1 ? holding[0] : null);
}

/** An outcome is never looked for as text: a reason such as "seat 1 won" would bring up a lost game. */
function wordTest(text, columns) {
  const wanted = searchable(text);
  const isWritten = (row) => columns.some((column) => searchable(column.of(row)).includes(wanted));
  if (Object.hasOwn(OUTCOMES, text)) return { test: (row) => row.outcome === text };
  if (Object.hasOwn(CHANGES, text) && columnNamed("change", columns)) return { test: (row) => row.stage === "after" && CHANGES[text].includes(row.change) };
  if (/^forfeit(s|ed)?$/.test(text)) return { test: (row) => row.forfeits ?? isWritten(row) };
  const player = playerNamed(text);
  if (!player) return { test: isWritten };
  const isInFull = player.toLowerCase() === text; // `step-1` is not `step-10`
  const sits = (row) => row.seats?.includes(player);
  return { test: (row) => sits(row) || (!(isInFull && row.seats?.length) && isWritten(row)), names: (row) => sits(row) && player };
}

/** A `test` of a row, or else a `fault`. If the word is about a player, `names` gives that player in a row. */
function condition(word, columns) {
  if (/^\([^)]*$|^[^("]*\)$/.test(word)) return { fault: "brackets do not group words" };
  const [, name, sign, rest] = word.match(/^([^"<>=!]*)([<>=]|![<>=])(.*)$/) ?? [];
  if (!sign) return wordTest(unquoted(word), columns);
  const [, more, value] = rest.match(/^([<>=!]*)(.*)$/);
  const [relation, wanted] = [sign + more, unquoted(value)];
  const column = name && columnNamed(name, columns);
  if (!column) return { fault: name ? `there is no column ${name}` : "it names no column" };
  if (!(relation in ORDERS || relation in EQUALITIES)) return { fault: "compare with =, !=, <, <=, > or >=" };
  if (!wanted) return { fault: "it has no value" };
  const bound = Number(wanted);
  if (Number.isNaN(bound) && (relation in ORDERS || column.onlyNumbers)) return { fault: `${wanted} is not a number` };
  if (relation in ORDERS) {
    if (!column.numeric) return { fault: `${name} holds no numbers` };
    return { test: (row) => typeof column.of(row) === "number" && ORDERS[relation](column.of(row), bound) };
  }
  const equals = (cell) => cell === bound || searchable(cell) === searchable(wanted);
  const names = EQUALITIES[relation] && /^(player|seat\d+)$/.test(name) && column.of;
  return { test: (row) => isKnown(column.of(row)) && equals(column.of(row)) === EQUALITIES[relation], names };
}

/** The arguments for a `replace` that leaves what is in quotes alone. */
const outsideQuotes = (pattern, change) => [
  new RegExp(`"[^"]*"|${pattern.source}`, "g"),
  (found, ...groups) => (found[0] === '"' ? found : change(found, ...groups)),
];

/** Quotes may be of any kind, and `outcome:lost` is `outcome=lost`, though `bot:random` is a name. */
function wordsOf(text, columns) {
  const colonAsSign = (found, name, sign) => (columnNamed(name, columns) ? name + (sign || "=") : found);
  const plain = text.toLowerCase()
    .replace(/[“”„«»]/g, '"').replace(/[‘’]/g, "'").replace(/(?<=^|[\s=:])'([^']*)'(?=[\s,]|$)/g, '"$1"')
    .replace(...outsideQuotes(/\b(?:not judged|cut short)\b/, (found) => `"${found}"`))
    .replace(/[≤≥≠]/g, (sign) => SIGNS[sign])
    .replace(/\bseat (?=\d+\s*[<>=!:])/g, "seat")
    .replace(...outsideQuotes(/(?<=^|[\s!-])([\w.]+):\s*([<>=!]?)/, colonAsSign))
    .replace(...outsideQuotes(/\s*(?:[<>=]|!=)\s*|(?<=\d,)\s+(?=\d)/, (found) => found.trim()))
    .replace(...outsideQuotes(/(?<=^|\s)[!-](?=[a-z"])/, () => "not "));
  return (plain.match(/(?:"[^"]*"?|[^\s"])+/g) ?? []).map((word) => word.replace(/[,;]$/, "")).filter(Boolean);
}

/**
 * The clauses, which must all hold. Each is a list of alternatives, and each of those a list of conditions.
 * A space binds less than `or`, so `run=after won or lost` keeps only that run. A written `and` binds more.
 */
function clausesOf(text, columns) {
  const clauses = [];
  let [joint, isNegated] = [null, false];
  for (const word of wordsOf(text, columns)) {
    if (AND.test(word) || OR.test(word)) joint = word;
    else if (word === "not") isNegated = !isNegated;
    else {
      if (!joint || !clauses.length) clauses.push([[]]);
      else if (OR.test(joint)) clauses.at(-1).push([]);
      const { test, fault, names } = condition(word, columns);
      clauses.at(-1).at(-1).push(isNegated && test ? { word: `not ${word}`, test: (row) => !test(row) } : { word, test, fault, names });
      [joint, isNegated] = [null, false];
    }
  }
  return clauses;
}

/** A tournament's game has a result for each player. The row takes the first that passes, or else seat 0's. */
function takesAResult(row, test) {
  if (!row.results) return test(row);
  const passed = row.results.find((result) => test(Object.assign(row, result)));
  Object.assign(row, passed ?? row.results[0]);
  return Boolean(passed);
}

/** In a tournament, the result is that of the first player whom the conditions name. */
function allHold(clauses, row) {
  const namedBy = (conditions) => row.results && conditions.map(({ names }) => names && names(row)).find(Boolean);
  const naming = clauses.find((clause) => namedBy(clause.flat()));
  const isWhose = (conditions) => (namedBy(conditions) || row.player) === row.player;
  return clauses.every((clause) => clause.some((conditions) => conditions.every(({ test }) => test(row)) && (clause !== naming || isWhose(conditions))));
}

/** The rows that the filter keeps, and sentences on the words that it could not use or that match nothing. */
function filtered(text, columns) {
  const read = clausesOf(text, columns);
  const pruned = (lists, each) => lists.map(each).filter((part) => part.length);
  const understood = pruned(read, (clause) => pruned(clause, (conditions) => conditions.filter(({ test }) => test)));
  const kept = index.rows.filter((row) => takesAResult(row, (each) => allHold(understood, each)));
  const faults = read.flat(2).filter(({ fault }) => fault).map(({ word, fault }) => `“${word}” was not understood, and is left out: ${fault}.`);
  const matchesNothing = ({ test }) => !index.rows.some((row) => takesAResult(row, test));
  const inVain = kept.length || !index.rows.length ? [] : understood.flat(2).filter(matchesNothing);
  const unknownColumn = (word) => (/^\w+:/.test(word) ? `, and there is no column ${word.split(":")[0]}` : "");
  return { kept, faults: [...faults, ...inVain.map(({ word }) => `“${word}” matches no episode${unknownColumn(word)}.`)] };
}

