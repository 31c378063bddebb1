// The panel beside the map: the picked cluster, or else a list to pick from.

const LISTED_ENTRIES = 100;
const panel = find("#detail");

function swatch(node) {
  const made = element("span", "swatch");
  made.style.background = colorOf(node.cluster);
  return made;
}

const chip = (text) => element("bdi", "chip", text);
const traitText = (trait) => trait.text + ["\u00a0▼", "", "\u00a0▲"][trait.side + 1];
const sizeText = (node) => (content.is_weighted ? `A weight of ${numberText(node.size)}` : counted(node.size, "row"));

function exemplarFields(cells, first = 0) {
  return cells.map((cell, i) => element("span", "field", element("small", "", `${content.exemplar_columns[i]} `), element("bdi", "", cell), " ")).slice(first);
}

function changeText(node) {
  const from = node.from.join(", ");
  return { new: "New", split: `Split from ${from}`, merged: `Merged from ${from}` }[node.change] ?? "Kept";
}

function entries(nodes) {
  const entry = (node) => button("entry", () => place.pick(node), swatch(node), element("b", "", `${node.cluster}`),
    element("bdi", "", node.name), node.size !== undefined && element("span", "share", shareOf(node)));
  const list = moveByArrows(element("div", "entries", ...nodes.slice(0, LISTED_ENTRIES).map(entry)));
  setTabStop(list);
  return [list, nodes.length > LISTED_ENTRIES && note(`The table below has ${numberText(nodes.length - LISTED_ENTRIES)} more.`)];
}

// The way from the top of the tree down to a cluster.
function trail(node) {
  const steps = [];
  for (let above = node; above; above = above.above) steps.unshift(above);
  const link = (step) => button("link", () => place.pick(step), element("bdi", "", step.name));
  const all = button("link", () => place.move({ picked: null, opened: null, query: "" }), "All clusters");
  return element("p", "trail", all, ...steps.slice(0, -1).flatMap((step) => [" › ", link(step)]));
}

function listing() {
  const { opened, matches, shown } = place;
  if (matches) return [element("h2", "", `${counted(matches.size, "cluster")} found`), ...entries(shown)];
  if (!opened) return [element("h2", "", "Largest first"), note("Pick a cluster here, on the map or in the table."), ...entries(shown)];
  return [trail(opened), element("h2", "", element("bdi", "", opened.name)), note(`Its ${counted(shown.length, "part")} at level ${place.level}.`),
    button("action", () => place.back(), "Close it"), ...entries(shown)];
}

function description(node) {
  const heading = [trail(node), element("h2", "", swatch(node), element("bdi", "", node.name))];
  const which = `Cluster ${node.cluster}${levels.length > 1 ? ` of level ${node.level}` : ""}`;
  if (node.size === undefined) return [...heading, note(`${which} is too small to be listed here: see tree.parquet.`)];
  const facts = [which, `${sizeText(node)} (${shareOf(node)})`, node.rows !== undefined && counted(node.rows, "row"), node.noise > 0 && `${percent(node.noise)} noise`];
  const section = (title, children) => (children.length ? [element("h3", "", title), ...children] : []);
  // The next level at which it has more than one part.
  const finer = levels.findIndex((_, level) => level > node.level && partsAt(node, level).length > 1);
  const profile = (node.profile ?? []).map((trait) => element("div", "trait", element("bdi", "", traitText(trait))));
  const hasRanges = node.profile?.some((trait) => trait.text.includes(" to "));
  return [
    ...heading,
    note(facts.filter(Boolean).join(" · ")),
    node.change && note(`${changeText(node)}${node.before ? `; its size was ${numberText(node.before)}` : ""}.`),
    node.size === 0 && note("It is empty: no row is nearest to its centre."),
    node.size > 0 && !dotsOf(node).length && note("None of its rows is in the map's sample."),
    finer >= 0 && button("action", () => place.open(node, finer), `Open its ${partsAt(node, finer).length} parts`),
    ...section("Keywords", content.has_text ? (node.keywords ?? []).map(chip) : []),
    ...section("Profile", [...profile, ...(hasRanges ? [note("Medians, and the range of the middle 80% of its rows.")] : [])]),
    ...section("Exemplars", exemplarsOf(node).map((cells) => element("div", "exemplar", ...exemplarFields(cells)))),
    node.level > answer && note(`Exemplars are kept for level ${answer}, and for the broader ones.`),
    !node.keywords && note("Only the largest clusters are described here: see tree.parquet and clusters.parquet."),
  ];
}

function showPanel() {
  const hadFocus = panel.contains(document.activeElement);
  panel.replaceChildren(...(place.picked ? description(place.picked) : listing()).filter(Boolean));
  panel.scrollTop = 0;
  if (hadFocus) (panel.querySelector(".entry") ?? panel).focus({ preventScroll: true });
}
