// The filter's language. A word is a test of one column, as in `score>=10`, or text to find in any.

const ORDERS = { "<": (a, b) => a < b, "<=": (a, b) => a <= b, ">": (a, b) => a > b, ">=": (a, b) => a >= b };
const EQUALITIES = { "=": true, "==": true, "!=": false };

/** A size reads the same as `4x4`, `4,4` and `[4,4]`. */
const searchable = (value) => number(value).toLowerCase().replace(/(?<=\d)[x×](?=\d)/g, ",").replace(/^\[(.*)\]$/, "$1");
const filterName = (column) => column.name.toLowerCase().replace(/^seat /, "seat").replaceAll(" ", "_");
const unquoted = (text) => text.replaceAll('"', "");

/** A test of a row, or else a sentence on why the word makes none. */
function condition(word, columns) {
  const [, name, sign, rest] = word.match(/^([^"<>=!]*)([<>=]|![<>=])(.*)$/) ?? [];
  if (!sign) {
    const wanted = searchable(unquoted(word));
    // A reason such as "seat 1 won" must not bring a lost game up under `won`.
    if (wanted === "won" || wanted === "lost") return (row) => row.outcome === wanted;
    return (row) => columns.some((column) => searchable(column.of(row)).includes(wanted));
  }
  const [, more, value] = rest.match(/^([<>=!]*)(.*)$/);
  const [test, wanted] = [sign + more, unquoted(value)];
  const column = columns.find((each) => filterName(each) === name);
  if (!column) return name ? `there is no column ${name}` : "it names no column";
  if (!(test in ORDERS || test in EQUALITIES)) return "compare with =, !=, <, <=, > or >=";
  if (!wanted) return "it has no value";
  const bound = Number(wanted);
  if (Number.isNaN(bound) && (test in ORDERS || column.onlyNumbers)) return `${wanted} is not a number`;
  if (test in ORDERS) {
    if (!column.numeric) return `${name} holds no numbers`;
    return (row) => typeof column.of(row) === "number" && ORDERS[test](column.of(row), bound);
  }
  const equals = (cell) => cell === bound || searchable(cell) === searchable(wanted);
  return (row) => isKnown(column.of(row)) && equals(column.of(row)) === EQUALITIES[test];
}

function readFilter(text, columns) {
  const closeUp = (found) => (found[0] === '"' ? found : found.trim());
  const joined = text.toLowerCase().replace(/"[^"]*"|\s*(?:[<>=]|!=)\s*|(?<=\d,)\s+(?=\d)/g, closeUp);
  const words = joined.replace(/\bseat (?=\d+[<>=!])/g, "seat").match(/(?:"[^"]*"?|[^\s"])+/g) ?? [];
  const read = words.map((word) => ({ word, test: condition(word, columns) }));
  const tests = read.filter(({ test }) => typeof test === "function").map(({ test }) => test);
  const faults = read.filter(({ test }) => typeof test === "string");
  return {
    holds: (row) => tests.every((test) => test(row)),
    faults: faults.map(({ word, test }) => `“${word}” was not understood, and is left out: ${test}.`),
  };
}

