// The layers of a chart: dots, bars, lines, guides, and the boxes of the tree.

const NOISE = "#9aa1ad";
const REACH_PIXELS = 20; // Across the area in which a pointer is on a dot.

const field = (name) => ({ field: name });
const indexUnder = (renderer) => renderer.data_source.inspected.indices;
const newSource = (data) => new Bokeh.ColumnDataSource({ data });
const setColumns = (source, columns) => (source.data = { ...source.data, ...columns });
const withAlpha = (color, alpha) => ((parseInt(color.slice(1), 16) << 8) | Math.round(255 * alpha)) >>> 0;

// Whether a cluster of any level is part of what the reader is looking at.
function isLit(node) {
  const { focus } = place;
  return !focus || isWithin(node, focus) || isWithin(focus, node);
}

const answerColor = (cluster) =>
  cluster < 0 ? withAlpha(NEUTRAL, 0.7) : withAlpha(colorOf(cluster), isLit(nodeAt(answer, cluster)) ? 0.9 : 0.15);

function dotsLayer(chart, dots, colorAt, nodeOf) {
  const { x, y } = dots, source = newSource({ x, y, color: new Uint32Array(x.length) });
  const common = { x: field("x"), y: field("y"), source, line_color: null };
  const drawn = chart.figure.scatter({ ...common, size: clamp(260 / Math.sqrt(x.length), 3, 7), fill_color: field("color") });
  const renderer = chart.figure.scatter({ ...common, size: REACH_PIXELS, fill_color: null, source: newSource({ x, y }) });
  return {
    renderer,
    update: () => setColumns(source, { color: Uint32Array.from(x, (_, i) => colorAt(i)) }),
    settle: () => (drawn.glyph.size = clamp(260 / Math.sqrt(x.length * chart.x.view.width) * Math.min(1, chart.box.clientWidth / 600), 2.5, 7)),
    nodeUnder(pointer) {
      const project = chart.projection(), [left, up] = project(pointer.x, pointer.y);
      let nearest = null, least = Infinity;
      for (const i of indexUnder(renderer)) {
        const [dotLeft, dotUp] = project(x[i], y[i]), gap = Math.hypot(dotLeft - left, dotUp - up);
        if (gap < least) [nearest, least] = [i, gap];
      }
      return nearest === null ? null : nodeOf(nearest);
    },
  };
}

const mapHolds = (node, dot) => content.map_levels[node.level].cluster[dot] === node.cluster;
const dotsOf = (node) => [...content.charts.map.dots.x.keys()].filter((dot) => mapHolds(node, dot));

function mapLayer(chart) {
  const { dots } = chart.spec, nodeOf = (dot) => nodeAt(place.level, content.map_levels[place.level].cluster[dot]);
  function colorAt(dot) {
    const { picked, opened, matches } = place, node = nodeOf(dot), color = dots.is_noise[dot] ? NOISE : colorOf(node.cluster);
    if (node === picked) return withAlpha(color, 1);
    if (matches ? !matches.has(node) : opened && !mapHolds(opened, dot)) return withAlpha(NOISE, 0.13);
    return withAlpha(color, picked ? 0.16 : dots.is_noise[dot] ? 0.5 : 0.85);
  }
  function anchor() {
    const { level, cluster } = place.focus, [dot] = dotsOf(place.focus);
    return dot === undefined ? null : (labelPlaces[level].get(cluster) ?? [dots.x[dot], dots.y[dot]]);
  }
  return { ...dotsLayer(chart, dots, colorAt, nodeOf), anchor };
}

function decisionLayer(chart) {
  const { dots } = chart.spec, nodeOf = (dot) => nodeAt(answer, dots.cluster[dot]);
  const layer = dotsLayer(chart, dots, (dot) => answerColor(dots.cluster[dot]), nodeOf);
  const centers = [...dots.x.keys()].filter((dot) => dots.is_center[dot]);
  const source = newSource({ x: centers.map((dot) => dots.x[dot]), y: centers.map((dot) => dots.y[dot]) });
  chart.figure.scatter({ x: field("x"), y: field("y"), source, size: 9, fill_color: null, line_color: NEUTRAL });
  function anchor() {
    const dot = centers.find((center) => isLit(nodeOf(center)));
    return dot === undefined ? null : [dots.x[dot], dots.y[dot]];
  }
  return { ...layer, anchor };
}

const quads = (chart, source, style) =>
  chart.figure.quad({ left: field("left"), right: field("right"), bottom: field("bottom"), top: field("top"), source, line_color: null, ...style });

function barsLayer(chart) {
  const size = [...chart.spec.bars.size], floor = chart.spec.y.start, ranks = [...size.keys()], { cluster } = chart.spec.bars;
  const sides = { left: ranks.map((i) => i - 0.4), right: ranks.map((i) => i + 0.4), top: size.map((top) => Math.max(top, floor)) };
  const source = newSource({ ...sides, bottom: size.map(() => floor), color: new Uint32Array(size.length) });
  const renderer = quads(chart, source, { fill_color: field("color") });
  quads(chart, newSource({ ...sides, bottom: size.map((top, i) => Math.max(top - chart.spec.bars.noise[i], floor)) }), { fill_color: NOISE });
  return {
    renderer,
    update: () => setColumns(source, { color: Uint32Array.from(cluster, answerColor) }),
    nodeUnder: () => indexUnder(renderer).map((i) => nodeAt(answer, cluster[i]))[0],
    anchor: () => ranks.filter((i) => isLit(nodeAt(answer, cluster[i]))).map((i) => [i, size[i]])[0],
  };
}

function linesLayer(chart) {
  const { lines } = chart.spec, column = (name) => lines.map((line) => line[name]);
  const source = newSource({ xs: column("x"), ys: column("y"), width: column("width"), color: new Uint32Array(lines.length) });
  chart.figure.multi_line({ xs: field("xs"), ys: field("ys"), source, line_width: field("width"), line_color: field("color") });
  for (const { x, y } of lines.filter((line) => line.dotted)) {
    chart.figure.scatter({ x: field("x"), y: field("y"), source: newSource({ x, y }), size: 4, fill_color: colorOf(0), line_color: null });
  }
  return { update: () => setColumns(source, { color: Uint32Array.from(column("cluster"), answerColor) }) };
}

function guidesLayer(chart) {
  const { rules } = chart.spec, source = newSource({ x: [], y: [], text: [], anchor: [], style: [], offset: [] });
  for (const rule of rules) {
    const dimension = rule.axis === "x" ? "height" : "width";
    chart.figure.add_layout(new Bokeh.Span({ location: rule.at, dimension, line_color: NEUTRAL, line_dash: rule.chosen ? [] : [4, 4] }));
  }
  chart.figure.text({
    x: field("x"), y: field("y"), text: field("text"), anchor: field("anchor"), y_offset: field("offset"), source,
    text_font: FONT, text_font_size: "12px", text_font_style: field("style"), text_color: NEUTRAL, padding: [2, 4],
  });
  const each = (onX, onY) => rules.map((rule, i) => (rule.axis === "x" ? onX : onY)(rule, i));
  return {
    settle: () => setColumns(source, {
      x: each((rule) => rule.at, () => chart.x.range.end),
      y: each(() => chart.y.range.end, (rule) => rule.at),
      anchor: each(() => "top_left", () => "bottom_right"),
      offset: each((_, i) => 16 * i, () => 0),
      text: rules.map((rule) => rule.text),
      style: rules.map((rule) => (rule.chosen ? "bold" : "normal")),
    }),
  };
}

const LEVELS_CHART = {
  title: "Levels",
  note: "Broad clusters on the left, and their parts to the right, each as tall as its share. Zoom in for more names.",
  x: { label: "", start: 0, end: levels.length, ticks: "none", fixed: true },
  y: { label: "", start: content.total, end: 0, ticks: "none" },
};

function boxesLayer(chart) {
  const nodes = [];
  (function stack(parts, top) {
    for (const node of parts) {
      nodes.push(Object.assign(node, { top }));
      stack(node.parts, top);
      top += node.size;
    }
  })(levels[0].nodes, 0);
  const column = (valueOf) => nodes.map(valueOf);
  const source = newSource({
    left: column((node) => node.level), right: column((node) => node.level + 0.985),
    top: column((node) => node.top), bottom: column((node) => node.top + node.size), color: new Uint32Array(nodes.length),
  });
  const renderer = quads(chart, source, { fill_color: field("color") });
  const names = newSource({ x: [], y: [], text: [] });
  chart.figure.text({ x: field("x"), y: field("y"), text: field("text"), source: names, anchor: "center_left", x_offset: 4, ...LABEL_TEXT });
  // Opaque and pale, so that dark text shows on it in either theme.
  const tint = (color, strength) => [16, 8, 0].reduce((sum, shift) =>
    sum * 256 + Math.round(255 - strength * (255 - ((parseInt(color.slice(1), 16) >> shift) & 255))), 0) * 256 + 255;
  return {
    renderer,
    update: () => setColumns(source, { color: Uint32Array.from(nodes, (node) => tint(colorOf(node.cluster), isLit(node) ? 0.5 : 0.12)) }),
    settle() {
      const { start: bottom, end: top } = chart.y.range, room = chart.figure.inner_width / levels.length - 10;
      const least = ((bottom - top) * 12) / chart.figure.inner_height;
      const spans = nodes.map((node) => ({ node, from: Math.max(node.top, top), to: Math.min(node.top + node.size, bottom) }));
      const named = spans.filter(({ from, to }) => to - from >= least);
      names.data = {
        x: named.map(({ node }) => node.level), y: named.map(({ from, to }) => (from + to) / 2),
        text: named.map(({ node }) => fitted(`${node.cluster}  ${node.name}`, room)),
      };
    },
    nodeUnder: () => nodes[indexUnder(renderer)[0]],
    anchor: () => (place.focus.top === undefined ? null : [0, place.focus.top + place.focus.size / 2]),
  };
}
