// Scores one row. The model is data: steps to each term's columns, and coefficients for those.
const page = document.querySelector(".calculator");
const model = JSON.parse(page.querySelector("script").textContent);
const DAY = 864e5;

// ---- The arithmetic. A missing value is NaN, which JSON writes as null.

const OPERATIONS = {
  Add: (a, b) => a + b,
  Sub: (a, b) => a - b,
  Mul: (a, b) => a * b,
  Div: (a, b) => a / b,
  Exp: Math.exp,
  Log: Math.log,
  Sqrt: Math.sqrt,
  Abs: Math.abs,
  IsNaN: Number.isNaN,
  Where: (holds, a, b) => (holds ? a : b),
  Less: (a, b) => a < b,
  LessOrEqual: (a, b) => a <= b,
  Greater: (a, b) => a > b,
  GreaterOrEqual: (a, b) => a >= b,
};
const total = (values) => values.reduce((a, b) => a + b, 0);
const sigmoid = (z) => 1 / (1 + Math.exp(-z));

function evaluate(steps, inputs) {
  const values = [];
  for (const [name, first, ...rest] of steps) {
    if (name === "Constant") values.push(first ?? NaN);
    else if (name === "Input") values.push(inputs[first]);
    else if (name === "Lookup") {
      const [keys, found, otherwise] = rest;
      const at = keys.indexOf(values[first]);
      values.push((at < 0 ? otherwise : found[at]) ?? NaN);
    } else values.push(OPERATIONS[name](...[first, ...rest].map((k) => values[k])));
  }
  return values;
}

// Returns a term's columns that may not be 0, as [column, value]. The first factor's run fastest.
function listEntries(term, values) {
  let entries = [[term.start, 1]];
  let stride = 1;
  for (const { columns, code, levels, skip } of term.factors) {
    const level = values[code] - skip;
    const own = columns?.map((node, k) => [k, values[node]]) ??
      [level >= 0 ? [level, 1] : [0, Number.isNaN(level) ? NaN : 0]];
    const step = stride;
    entries = own.flatMap(([k, x]) => entries.map(([at, value]) => [at + k * step, value * x]));
    stride *= columns ? columns.length : levels.length - skip;
  }
  return entries;
}

// Returns shifts of the log-odds that stand for any random effects, with their weights.
function listShifts(entries) {
  const sd = Math.hypot(...model.spread.map((row) => total(entries.map(([at, x]) => row[at] * x))));
  const step = 0.5 / Math.min(Math.max(sd, 1), 200);
  const half = sd ? Math.ceil(8.5 / step) : 0;
  const nodes = Array.from({ length: 2 * half + 1 }, (_, k) => (k - half) * step);
  const densities = nodes.map((u) => Math.exp((-u * u) / 2));
  const whole = total(densities);
  return nodes.map((u, k) => [sd * u, densities[k] / whole]);
}

// Returns the probabilities, averaged over any random effects: the event's, or each class's.
function findProbabilities(entries, z) {
  const each = listShifts(entries).map(([shift, weight]) => {
    const values = evaluate(model.link, z.map((value) => value + shift));
    return model.shares.map((node) => weight * values[node]);
  });
  return model.shares.map((_, c) => total(each.map((p) => p[c])));
}

// Returns Wald's limits, on the log-odds of class c against the rest, by the delta method.
function findInterval(entries, z, p, c) {
  const { root, quantile, cuts } = model.interval;
  const width = model.coefficients[0].length;
  const rest = total(p.filter((_, k) => k !== c));
  let [middle, slopes, ofCuts] = [z[0], [1], []];
  if (p.length > 1) middle = Math.log(p[c] / rest);
  if (p.length > 1 && !cuts) slopes = p.slice(1).map((other, k) => (k + 1 === c ? 1 : -other / rest));
  if (p.length > 1 && cuts) {
    const density = (cut) => (sigmoid(z[0] - cut) * sigmoid(cut - z[0])) / (p[c] * rest);
    const byCut = cuts.map((cut, k) => ((k === c) - (k + 1 === c)) * density(cut));
    [slopes, ofCuts] = [[-total(byCut)], byCut.slice(1)];
  }
  const gradient = [
    ...slopes.flatMap((slope, k) => entries.map(([at, x]) => [k * width + at, slope * x])),
    ...ofCuts.map((slope, k) => [width + k, slope]),
  ];
  const se = Math.hypot(...root.map((row) => total(gradient.map(([at, g]) => row[at] * g))));
  return [sigmoid(middle - quantile * se), sigmoid(middle + quantile * se)];
}

// ---- The page. Text is only ever added as text.

function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function format(x, digits = 4) {
  let text = String(+x.toPrecision(digits));
  if (Math.abs(x) >= 1000 && Math.abs(x) < 1e15) text = x.toFixed(0);
  if (x && Math.abs(x) < 1e-4) text = x.toExponential(2);
  return Number.isFinite(x) ? text.replaceAll("-", "−") : "–";
}

const formatShare = (p) => (p < 0.01 ? p.toPrecision(2) : p > 0.9995 ? ">0.999" : p.toFixed(3));
const formatDay = (days) => new Date(days * DAY).toISOString().slice(0, 10);

// Adds a variable's controls, and returns the function that reads and checks its value.
function addInput({ label, levels, value, low, high, decimals, date, optional }, k) {
  const id = `input-${k}`;
  const field = make("div", { className: "field" }, make("label", { htmlFor: id }, label));
  page.querySelector(".inputs").append(field);
  if (levels) {
    const select = make("select", { id }, ...levels.map((level) => make("option", {}, level)));
    select.selectedIndex = value;
    field.append(select);
    return () => select.selectedIndex;
  }
  const write = (x) => (date ? formatDay(x) : x);
  const box = make("input", { id, type: date ? "date" : "number", step: "any", value: write(value) });
  const flag = make("small", { className: "flag", role: "status" });
  const slider = make("input", { type: "range", min: low, max: high, step: "any", tabIndex: -1 });
  slider.ariaHidden = true;
  slider.oninput = () => {
    const rounded = Math.round(slider.valueAsNumber * 10 ** decimals) / 10 ** decimals;
    box.value = write(Math.min(Math.max(+rounded.toPrecision(15), low), high));
  };
  field.append(box, ...(low < high ? [slider] : []), flag);
  return () => {
    const x = box.valueAsNumber / (date ? DAY : 1);
    const ends = () => [low, high].map((end) => (date ? formatDay(end) : format(end))).join(" to ");
    flag.textContent = x < low || x > high ? `Outside the training range, ${ends()}.` : "";
    if (Number.isNaN(x)) flag.textContent = optional ? "Taken as missing." : "Needs a value.";
    else slider.value = x;
    return x;
  };
}

function showResult(p, name, interval) {
  const bar = make("div", { className: "bar" }, make("i"), make("b"));
  const [low, high] = interval ?? [p, p];
  Object.assign(bar.firstChild.style, { left: `${100 * low}%`, right: `${100 - 100 * high}%` });
  bar.lastChild.style.left = `${100 * p}%`;
  const limits = interval && `${model.interval.level} interval ${interval.map(formatShare).join(" to ")}`;
  const result = make(
    "div",
    { className: model.shares.length > 1 ? "result several" : "result" },
    make("span", {}, `Probability that ${page.dataset.target} is ${name}`),
    make("output", {}, formatShare(p)),
    bar,
    make("small", {}, limits ?? (model.shares.length > 1 ? "" : "This fit gives no interval.")),
  );
  Object.assign(result.dataset, { probability: p }, interval && { low, high });
  return result;
}

function showSum(rows, z) {
  const one = z.length === 1;
  const addRow = (name, working, parts, cell = "td") =>
    make("tr", {}, make("th", {}, name), ...[...(one ? [working] : []), ...parts].map((text) => make(cell, {}, text)));
  const heads = one ? ["Adds"] : model.classes.slice(1);
  page.querySelector("thead").replaceChildren(addRow("Term", "θ × value", heads, "th"));
  page.querySelector("tbody").replaceChildren(
    ...rows.map(({ name, working, parts }) => addRow(name, working, parts.map((x) => format(x)))),
  );
  page.querySelector("tfoot").replaceChildren(addRow("Log-odds, z", "", z.map((x) => format(x))));
}

function describeTerm(term, values) {
  const entries = listEntries(term, values);
  const levels = term.factors.filter((f) => f.levels).map((f) => f.levels[values[f.code]] ?? "–");
  const [[at, x], ...others] = entries;
  const product = !others.length && term.factors.some((factor) => factor.columns);
  return {
    entries,
    name: term.name + (levels.length ? `: ${levels.join(", ")}` : ""),
    working: product ? `${format(model.coefficients[0][at])} × ${format(x)}` : "",
    parts: model.coefficients.map((b) => total(entries.map(([k, value]) => b[k] * value))),
  };
}

function describeLink(z, p) {
  if (model.spread.length) return "It is for a new group, averaged over the random effects.";
  if (p.length === 1) return `p = 1 / (1 + exp(−z)) = 1 / (1 + exp(${format(-z[0])})) = ${formatShare(p[0])}`;
  if (z.length === 1) return `z is the log-odds of a class above ${model.classes[0]}.`;
  return `Each z is the log-odds of that class against ${model.classes[0]}.`;
}

function update() {
  const values = evaluate(model.steps, readers.map((read) => read()));
  const known = (name, parts, entries = []) => ({ name, working: "", parts, entries });
  const rows = [
    known("Intercept", model.coefficients.map((b) => b[0]), [[0, 1]]),
    ...model.terms.map((term) => describeTerm(term, values)),
  ];
  if (model.offset !== null) rows.push(known("Offset", model.coefficients.map(() => values[model.offset])));
  const unsupported = total(model.support.map((node) => values[node]));
  const z = model.coefficients.map((_, k) => total(rows.map((row) => row.parts[k])) + unsupported);
  showSum(rows, z);
  const [results, working] = [".results", ".working"].map((name) => page.querySelector(name));
  if (!z.every(Number.isFinite)) {
    const why = Number.isNaN(unsupported)
      ? "the training rows cannot tell this combination of levels"
      : "a value is missing, or a term does not exist at it";
    results.replaceChildren(make("p", { className: "flag" }, `No probability: ${why}.`));
    working.textContent = "";
    return;
  }
  const entries = rows.flatMap((row) => row.entries);
  const p = findProbabilities(entries, z);
  const names = model.classes.slice(-p.length);
  results.replaceChildren(
    ...p.map((own, c) => showResult(own, names[c], model.interval && findInterval(entries, z, p, c))),
  );
  working.textContent = describeLink(z, p);
}

const readers = model.inputs.map(addInput);
page.addEventListener("input", update);
update();
