// The table of scores and the training charts.

function showScores(runs) {
  const labels = [...new Set(runs.flatMap((run) => Object.keys(run.scores.values)))];
  const head = element("tr", "", ...["Run", ...labels].map((label) => element("th", "", label)));
  const rows = runs.map((run, index) => {
    const name = element("th", "", runName(run, index), element("small", "", run.about));
    name.scope = "row";
    name.title = run.scores.signature;
    return element("tr", "", name, ...labels.map((label) => scoreCell(run, label, runs)));
  });
  byId("scores").append(element("thead", "", head), element("tbody", "", ...rows));
  for (const { name, scores } of runs) {
    const { items_scored: scored, items_total: total } = scores;
    const partial = scored < total ? [`Scored ${scored} of ${counted(total, "item")}.`] : [];
    for (const note of [...partial, ...scores.notes]) {
      byId("notes").append(element("li", "", element("bdi", "", name), `: ${note}`));
    }
  }
}

function scoreCell({ scores }, label, runs) {
  const value = scores.values[label];
  if (value === undefined) return element("td", "", "–");
  const best = runs.length > 1 && runs.every((run) => !(run.scores.values[label] > value));
  const interval = scores.intervals[label].map(points).join(" – ");
  return element("td", best ? "best" : "", points(value), element("small", "", interval));
}

function showCharts(runs) {
  const stages = new Map(); // stage -> figure -> a line for each run that has it
  runs.forEach((run, index) => {
    for (const curve of run.curves) {
      const figures = stages.get(curve.stage) ?? new Map();
      const lines = [...(figures.get(curve.figure) ?? []), { ...curve, index, run: run.name }];
      stages.set(curve.stage, figures.set(curve.figure, lines));
    }
  });
  for (const [stage, figures] of stages) {
    for (const [figure, lines] of figures) {
      const main = figure === "loss" || runs.some((run) => run.judged_by[stage] === figure);
      byId(main ? "charts" : "more-charts").append(chart(stage, figure, lines));
    }
  }
  byId("training").hidden = !stages.size;
  byId("more").hidden = !byId("more-charts").children.length;
}

// Round values that enclose `low` to `high` in about three steps.
function ticks(low, high) {
  if (high - low <= 1e-4 * Math.abs(high)) [low, high] = [Math.min(0, low), Math.max(0, high)];
  const span = high - low || 1;
  const power = 10 ** Math.floor(Math.log10(span / 3));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= span / 3);
  const first = Math.floor(low / step);
  const count = Math.max(1, Math.ceil(high / step) - first);
  return Array.from({ length: count + 1 }, (_, i) => (first + i) * step);
}

function brief(value) {
  const notation = Math.abs(value) < 1e4 ? "standard" : "compact";
  return value.toLocaleString("en", { notation, maximumSignificantDigits: 5 });
}

function chart(stage, figure, lines) {
  const [left, right, top, bottom] = [40, 252, 8, 92];
  const scale = figure.startsWith("validation_") ? 100 : 1;
  const values = lines.flatMap((line) => line.values.map((value) => scale * value));
  const levels = ticks(Math.min(...values), Math.max(...values));
  const last = Math.max(1, ...lines.map((line) => line.steps.at(-1)));
  const x = (step) => left + ((right - left) * step) / last;
  const y = (value) => bottom - ((bottom - top) * (value - levels[0])) / (levels.at(-1) - levels[0]);
  const label = (x, y, anchor, value) =>
    shape("text", { x, y, "text-anchor": anchor }, brief(value));
  const name = figure.replace(`_${stage}_`, "_").replaceAll("_", " ").replace("cider", "CIDEr");
  const plot = shape("svg", { viewBox: "0 0 260 110", role: "img", "aria-label": `${stage} ${name}` });
  for (const level of levels) {
    const rule = shape("line", { x1: left, x2: right, y1: y(level), y2: y(level) });
    plot.append(rule, label(left - 6, y(level) + 3, "end", level));
  }
  plot.append(label(left, 106, "start", 0), label(right, 106, "end", last));
  for (const { steps, values, index, run } of lines) {
    const places = steps.map((step, i) => [x(step), y(scale * values[i])]);
    const dots = places.map(([cx, cy], i) => {
      const value = +(scale * values[i]).toPrecision(4);
      const title = shape("title", {}, `${run}, step ${steps[i]}: ${value}`);
      return shape("circle", { cx, cy, r: 2.5, class: steps.length > 12 ? "dense" : "" }, title);
    });
    const line = shape("polyline", { points: places.join(" ") });
    plot.append(shape("g", { class: runClass(index) }, line, ...dots));
  }
  const title = element("figcaption", "", element("b", "", stage), ` ${name}`);
  return element("figure", "panel", title, plot);
}
