// The learning curve: each step faintly, a moving average over a twentieth of the run, and held-out deals as dots.

const CURVE_COLORS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#6a3d9a", "#8c6d31"];

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  fill(element, children);
  return element;
}

function smoothed(series) {
  const reach = Math.floor(series.length / 40);
  const around = (place) => series.slice(Math.max(0, place - reach), place + reach + 1);
  return series.map(([step], place) => [step, mean(around(place).map(([, value]) => value))]);
}

const extent = (values) => values.reduce(([low, high], value) => [Math.min(low, value), Math.max(high, value)], [Infinity, -Infinity]);

function chart(name, worded, runs) {
  const seriesOf = (run, figure) => index.points.filter((point) => point.run === run && figure in point).map((point) => [point.step, point[figure]]);
  const lines = runs.map((run, place) => ({ color: colorOfRun(place), trained: seriesOf(run, name), heldOut: seriesOf(run, `eval_${name}`) }));
  const all = lines.flatMap(({ trained, heldOut }) => [...trained, ...heldOut]);
  if (!all.length) return null;
  const [[first, last], [low, high]] = [0, 1].map((axis) => extent(all.map((point) => point[axis])));
  const share = (value, from, to) => (to === from ? 50 : (100 * (value - from)) / (to - from)).toFixed(2);
  const at = ([step, value]) => `${share(step, first, last)} ${share(value, high, low)}`;
  // A line of no length has round ends, so a lone point shows too.
  const path = (kind, color, series, join) => series.length > 0 && svg("path", { class: kind, stroke: color, d: `M${series.map(at).join(join)}h0` });
  const paths = lines.map(({ color, trained, heldOut }) => [
    path("steps", color, trained, "L"),
    path("average", color, smoothed(trained), "L"),
    path("held-out", runs.length > 1 ? color : CURVE_COLORS[1], heldOut, "h0M"),
  ]);
  const latest = (label, series) => runs.length === 1 && series.length > 0 && h("span", "", label, h("b", "", worded(series.at(-1)[1])));
  return h("figure", name,
    h("figcaption", "", h("h2", "", name), latest("last step ", lines[0].trained), latest("● held-out ", lines[0].heldOut)),
    h("div", "y", h("span", "", worded(high)), h("span", "", low < high && worded(low))),
    svg("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${name} by step` }, paths),
    h("div", "x", h("span", "", first < last && first), h("span", "", `step ${last}`)));
}

const briefly = (value) => number(Math.abs(value) < 100 ? Number(value.toPrecision(3)) : Math.round(value));
const colorOfRun = (place) => CURVE_COLORS[place % CURVE_COLORS.length];

function drawCurve() {
  const runs = [...new Set(index.points.map((point) => point.run))].sort(collator.compare);
  const charts = [chart("score", briefly, runs), chart("success", (share) => `${briefly(100 * share)}%`, runs)].filter(Boolean);
  const key = (run, place) => {
    const swatch = h("i", "", "● ");
    swatch.style.color = colorOfRun(place);
    return h("span", "", swatch, run);
  };
  $("curve").hidden = !charts.length;
  fill($("curve"), charts, runs.length > 1 && h("p", "", runs.map(key)));
}

