// Draws the sections below the answer, for one operator on one device at a time.

const byId = (id) => document.getElementById(id);
const note = (text) => html("p", {class: "note"}, [text]);
const groups = JSON.parse(byId("data").textContent);
const group = () => groups[byId("group").value];

const metrics = {
  "TFLOP/s": (shape, us) => shape.flops > 0 ? shape.flops / us / 1e6 : NaN,
  "GB/s": (shape, us) => shape.bytes > 0 ? shape.bytes / us / 1e3 : NaN,
  "µs": (shape, us) => us,
};
const rivals = [["default", "default_us", "untuned default"], ["vendor", "vendor_us", "vendor library"]];
const columns = [
  {title: "name", text: (shape) => shape.name},
  {title: "shape", text: (shape) => shape.shape},
  {title: "calls", number: (shape) => shape.calls, format: String},
  ...["µs", "TFLOP/s", "GB/s"].map((title) => ({title, number: (shape) => metrics[title](shape, shape.us)})),
  {title: "spread %", number: (shape) => 100 * shape.spread, format: (value) => value.toFixed(1)},
  ...rivals.map(([kind, key]) => ({title: `× ${kind}`, number: (shape) => shape[key] / shape.us})),
  ...groups.some((each) => each.shapes.some((shape) => shape.lone_us)) ? [
    {title: "lone µs", number: (shape) => shape.lone_us},
    {title: "lone × vendor", number: (shape) => shape.vendor_lone_us / shape.lone_us},
  ] : [],
  {title: "config", text: (shape) => shape.config},
  {title: "winner", text: (shape) => shape.winner},
];
const order = {column: null, sign: 1};

// A word such as m=1 must match a whole setting, so that it does not find m=16.
function chosenShapes() {
  const words = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  return group().shapes.filter((shape) => {
    const text = ` ${shape.name} ${shape.shape} ${shape.config} ${shape.winner} `.toLowerCase();
    return words.every((word) => text.includes(/^\w+=\w+$/.test(word) ? ` ${word} ` : word));
  });
}

function grouped(items, keyOf) {
  const lists = new Map(items.map((item) => [keyOf(item), []]));
  for (const item of items) lists.get(keyOf(item)).push(item);
  return [...lists.values()];
}

// Draws a page of items at a time, which keeps thousands of shapes quick.
function paged(id, items, size, draw, first = 0) {
  const last = Math.min(first + size, items.length);
  const button = (label, target) => {
    const node = html("button", {}, [label]);
    node.disabled = target < 0 || target >= items.length;
    node.onclick = () => paged(id, items, size, draw, target);
    return node;
  };
  const pager = html("p", {class: "pager"},
    [button("Previous", first - size), ` ${first + 1} to ${last} of ${items.length} `, button("Next", first + size)]);
  byId(id).replaceChildren(...draw(items.slice(first, last)), items.length > size ? pager : "");
}

function layerCard(shapes) {
  const metric = byId("metric").value;
  const line = (kind, value) => ({
    kind, points: shapes.map((shape) => ({x: shape.x, y: value(shape), tip: `${shape.shape}: ${figure(value(shape))}`})),
  });
  const speeds = [...rivals, ["tuned", "us"]].map(([kind, key]) => line(kind, (shape) => metrics[metric](shape, shape[key])));
  const gains = rivals.map(([kind, key]) => line(kind, (shape) => shape[key] / shape.us));
  const hasRival = shapes.some((shape) => shape.vendor_us || shape.default_us);
  const x = {base: 2, around: shapes.map((shape) => Math.max(shape.x, 1))};
  const titled = {...x, title: group().axis};
  const y = metric === "µs" ? {title: metric, base: 10} : {title: metric, around: [0]};
  return html("div", {class: "card"}, [
    html("h3", {}, [shapes[0].name, " ", html("small", {}, [shapes[0].layer])]),
    chart(speeds, {width: 290, height: 125, x: hasRival ? x : titled, y}),
    hasRival ? chart(gains, {width: 290, height: 100, x: titled, y: {title: "tuned speed over each", around: [1], ticks: 3}}) : "",
  ]);
}

function drawLayers(shapes) {
  const measured = rivals.filter(([, key]) => shapes.some((shape) => shape[key]));
  const sorted = grouped(shapes, (shape) => shape.layer).sort((a, b) => a[0].name.localeCompare(b[0].name));
  paged("layers", sorted, 12, (page) => page.length === 0 ? [note("There is no such shape.")] : [
    legend([["tuned", "tuned"], ...measured.map(([kind, , label]) => [kind, label])]),
    html("div", {class: "cards"}, page.map(layerCard)),
  ]);
}

function drawRoofline(shapes) {
  const most = 2000;
  const {bytes_per_us: bandwidth, flops_per_us: peak} = group();
  const timed = shapes.filter((shape) => shape.flops > 0 && shape.bytes > 0 && shape.us);
  if (timed.length === 0) return byId("roofline").replaceChildren(note("It needs timed shapes of an operator that gives its flops."));
  const stride = Math.ceil(timed.length / most);
  const points = timed.filter((_, index) => index % stride === 0).map((shape) =>
    ({x: shape.flops / shape.bytes, y: shape.flops / shape.us / 1e6, tip: `${shape.name} ${shape.shape}`}));
  const intensities = [peak / bandwidth, ...points.map((point) => point.x)];
  const roof = [Math.min(...intensities), peak / bandwidth, Math.max(...intensities) * 1.5]
    .map((x) => ({x, y: Math.min(peak, x * bandwidth) / 1e6}));
  byId("roofline").replaceChildren(
    chart([{kind: "default", points: roof, dots: false}, {kind: "tuned", points, line: false}],
          {width: 560, height: 240, x: {title: "FLOP a byte", base: 2}, y: {title: "TFLOP/s", base: 10}}),
    note(`The roof is the device's rough peak: ${figure(bandwidth / 1e3)} GB/s, and ${figure(peak / 1e6)} TFLOP/s on 16-bit types.` +
         (stride > 1 ? ` One shape in ${stride} is drawn.` : "")));
}

function drawProgress() {
  const line = (kind, key) => ({kind, dots: false, points: group().progress.map((step, i) => ({x: i + 1, y: 100 * step[key]}))});
  byId("progress").replaceChildren(...group().trials === 0 ? [note("This file holds no trials.")] : [
    chart([line("default", "tenth"), line("tuned", "mean")],
          {width: 560, height: 240, x: {title: "trials of a shape", around: [0]}, y: {title: "% of the speed found in the end", around: [100]}}),
    legend([["tuned", "mean over the shapes"], ["default", "nine shapes in ten are above"]]),
  ]);
}

function effectCard(effects) {
  const row = ({parameter, ratio, comparisons}) => {
    const bar = html("div", {class: "bar"});
    bar.style.width = `${70 * Math.log(ratio) / Math.log(effects[0].ratio) || 0}px`;
    return html("tr", {}, [html("td", {}, [parameter]), html("td", {}, [bar]),
      html("td", {class: "number"}, [`${(100 * (ratio - 1)).toFixed(1)}% `, html("small", {}, [`(${comparisons})`])])]);
  };
  return html("div", {}, [html("h3", {}, [effects[0].variant]), html("table", {}, effects.map(row))]);
}

function drawEffects() {
  const byVariant = grouped([...group().effects].sort((a, b) => b.ratio - a.ratio), (effect) => effect.variant);
  const evidence = (effects) => effects.reduce((sum, effect) => sum + effect.comparisons, 0);
  byId("effects").replaceChildren(
    note(byVariant.length === 0 ? "No two trials differ in just one parameter." :
      "How much slower the worst value was than the best, among trials of one shape that differ in nothing else: " +
      "the geometric mean, and the number of such comparisons."),
    html("div", {class: "cards"}, byVariant.sort((a, b) => evidence(b) - evidence(a)).map(effectCard)));
}

function drawFailures() {
  const failures = [...group().failures].sort((a, b) => b.count - a.count);
  byId("failures").replaceChildren(
    note(`${failures.reduce((sum, failure) => sum + failure.count, 0)} of ${group().trials} trials failed.`),
    ...failures.map(({count, status, cause, config, shape, message}) => html("details", {}, [
      html("summary", {}, [html("b", {}, [`${count} × ${status}`]), ` ${cause}`]),
      note(`The first was ${config}, at ${shape}.`), html("pre", {}, [message])])));
}

function drawWinners(shapes) {
  const {column, sign} = order;
  const collator = new Intl.Collator("en", {numeric: true});
  if (column?.text) shapes.sort((a, b) => sign * collator.compare(column.text(a), column.text(b)));
  if (column?.number) {
    const rank = (shape) => Number.isFinite(column.number(shape)) ? sign * column.number(shape) : Number.MAX_VALUE;
    shapes.sort((a, b) => rank(a) - rank(b));
  }
  const heading = (each) => {
    const button = html("button", {}, [each.title + (each !== column ? "" : sign > 0 ? " ▲" : " ▼")]);
    button.onclick = () => {
      Object.assign(order, {column: each, sign: each === column ? -sign : 1});
      drawWinners(chosenShapes());
    };
    return html("th", each.number ? {class: "number"} : {}, [button]);
  };
  const cell = (shape, {text, number, format = figure}) => text ? html("td", {}, [text(shape)]) :
    html("td", {class: "number"}, [Number.isFinite(number(shape)) ? format(number(shape)) : "–"]);
  paged("winners", shapes, 100, (page) => [html("table", {}, [
    html("thead", {}, [html("tr", {}, columns.map(heading))]),
    html("tbody", {}, page.map((shape) => html("tr", {}, columns.map((each) => cell(shape, each))))),
  ])]);
}

function drawShapes() {
  const shapes = chosenShapes();
  drawLayers(shapes);
  drawRoofline(shapes);
  drawWinners(shapes);
}

function drawGroup() {
  const usable = Object.keys(metrics).filter((name) => name === "µs" || group().shapes.some((shape) => metrics[name](shape, 1)));
  byId("metric").replaceChildren(...usable.map((name) => html("option", {}, [name])));
  drawShapes();
  drawProgress();
  drawEffects();
  drawFailures();
}

if (groups.length > 0) {
  byId("group").replaceChildren(...groups.map((each, value) => html("option", {value}, [each.title])));
  byId("group").hidden = groups.length === 1;
  byId("group").onchange = drawGroup;
  byId("filter").oninput = drawShapes;
  byId("metric").onchange = drawShapes;
  byId("details").hidden = false;
  drawGroup();
}
