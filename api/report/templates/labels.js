// Names on a chart: as many as have room, so that zooming in brings out more.

const LABEL_TEXT = { text_font: FONT, text_font_size: "11px", text_color: "#20242c" };
const LABEL_HEIGHT = 17;
const MOST_LABELS = 150;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `11px ${FONT}` });
const widthOf = (text) => ruler.measureText(text).width;

function fitted(text, room) {
  const characters = [...text.replace(/\s/g, " ")], whole = characters.join("");
  if (widthOf(whole) <= room) return whole;
  characters.length = Math.min(characters.length, Math.ceil((characters.length * room) / widthOf(whole)));
  while (characters.length && widthOf(`${characters.join("")}…`) > room) characters.pop();
  return `${characters.join("").replace(/[ ,]+$/, "")}…`;
}

// `candidates()` gives each label's "node", "x", "y" and "text". Where two would overlap, the first is drawn.
function labelsLayer(chart, candidates, lift = 0) {
  const source = newSource({ x: [], y: [], text: [], color: [], offset: [], drop: [], ink: [], paper: [] });
  const renderer = chart.figure.text({
    x: field("x"), y: field("y"), text: field("text"), x_offset: field("offset"), y_offset: field("drop"), source, anchor: "center", ...LABEL_TEXT,
    padding: [2, 4], border_radius: 4, background_fill_color: field("paper"), background_fill_alpha: 0.88,
    border_line_color: field("color"), text_color: field("ink"),
  });
  let drawn = [];
  return {
    renderer,
    settle() {
      const project = chart.projection(), { inner_width, inner_height } = chart.figure;
      drawn = [];
      for (const label of candidates()) {
        const [at, up] = project(label.x, label.y);
        if (!(at > 0 && at < inner_width && up > 0 && up < inner_height) || drawn.length === MOST_LABELS) continue;
        const text = fitted(label.text, Math.min(170, inner_width / 2.6)), half = widthOf(text) / 2 + 5;
        const left = clamp(at, half, inner_width - half), air = chart.roams ? 14 : 3; // On the map, the dots must show too.
        const isFree = drawn.every((other) => Math.abs(other.left - left) > other.half + half + air || Math.abs(other.up - up) > LABEL_HEIGHT + air);
        const [ink, paper] = label.node === place.picked ? ["#fff", LABEL_TEXT.text_color] : [LABEL_TEXT.text_color, "#fff"];
        if (isFree) drawn.push({ ...label, ink, paper, text, left, up, half, offset: left - at, drop: up + lift + LABEL_HEIGHT / 2 > inner_height ? lift : -lift, color: colorOf(label.node.cluster) });
      }
      source.data = Object.fromEntries(Object.keys(source.data).map((name) => [name, drawn.map((label) => label[name])]));
    },
    nodeUnder: () => drawn[indexUnder(renderer)[0]]?.node,
    anchor: () => candidates().filter(({ node }) => isLit(node)).map(({ x, y }) => [x, y])[0],
  };
}

function mapLabels() {
  // A position, or a number, would only repeat what the map shows.
  const isTelling = (node) => node.name !== `cluster ${node.cluster}` && !(content.is_geographic && node.name.startsWith("around "));
  const nodes = place.picked ? [place.picked, ...place.shown.filter((node) => node !== place.picked)] : place.shown;
  return nodes.map((node) => {
    const [x, y] = labelPlaces[node.level].get(node.cluster) ?? [];
    return { node, x, y, text: isTelling(node) ? `${node.cluster}  ${node.name}` : `${node.cluster}` };
  });
}

function numberLabels({ x, y, cluster }) {
  const labels = Array.from(cluster, (number, i) => ({ node: nodeAt(answer, number), x: x[i], y: y[i], text: `${number}` }));
  return labels.sort((a, b) => isLit(b.node) - isLit(a.node));
}
