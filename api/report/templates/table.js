// The table of the clusters that are shown.

const FIRST_ROWS = 200; // More would slow each step; the rest come when asked for, or for printing.
const TABLE_TRAITS = 3;

const table = { body: moveByArrows(find("#clusters tbody")), rows: new Map(), sortedBy: null, sign: 1, isWhole: false };

function nameCell(node) {
  const matched = place.matches?.get(node), text = (value) => element("bdi", "", ...(place.matches ? marked(value, place.query) : [value]));
  const traits = content.has_text ? (node.keywords ?? []).filter((word) => !node.name.includes(word)) : (node.profile ?? []).map(traitText);
  const name = element("button", "name", swatch(node), element("b", "", `${node.cluster}`), text(node.name));
  return [name, element("div", "about", ...(matched ? [text(matched)] : traits.slice(0, TABLE_TRAITS).map(chip)))];
}

const hasCarried = content.exemplar_columns.length > 1;
const atAnswer = () => place.level === answer;
const COLUMNS = [
  { title: "Cluster", style: "words", key: (node) => node.cluster, cell: nameCell },
  { title: content.is_weighted ? "Weight" : "Rows", style: "number", key: (node) => node.size ?? 0, cell: (node) => [node.size === undefined ? "" : numberText(node.size)] },
  { title: "Change", style: "change", key: (node) => ["new", "split", "merged", "kept"].indexOf(node.change),
    cell: (node) => [node.change && changeText(node)], applies: () => Boolean(content.changes) && atAnswer() },
  { title: "Noise", style: "number wide", key: (node) => node.noise ?? 0, cell: (node) => [node.noise === undefined ? "" : percent(node.noise)], applies: atAnswer },
  { title: "Distinctness", style: "number wide", key: (node) => node.distinctness ?? -1, cell: (node) => [node.distinctness?.toFixed(2)], applies: atAnswer },
  { title: "Best exemplar", style: "words wide", cell: (node) => exemplarFields(exemplarsOf(node, 1)[0] ?? [], 1), applies: () => hasCarried && place.level <= answer },
];

function tableRow(node, columns) {
  const row = element("tr", "", ...columns.map((column) => element("td", column.style, ...column.cell(node))));
  row.addEventListener("click", () => {
    place.pick(node);
    panel.focus({ preventScroll: true });
    find("#explorer").scrollIntoView({ block: "nearest" });
    table.returnTo = row.querySelector("button");
  });
  return row;
}

function tableHeader(column) {
  function sort() {
    table.sign = table.sortedBy === column ? -table.sign : 1;
    table.sortedBy = column;
    showTable();
    find("#clusters th[aria-sort] button").focus();
  }
  const header = element("th", column.style, column.key ? button("", sort, column.title) : column.title);
  if (table.sortedBy === column) header.setAttribute("aria-sort", table.sign > 0 ? "ascending" : "descending");
  return header;
}

function tableNote() {
  const { level, matches, query } = place, { nodes, count } = levels[level];
  const partial = nodes.length < count ? `The ${numberText(nodes.length)} largest of ${numberText(count)} are listed; tree.parquet has them all. ` : "";
  if (!matches) return [partial, atAnswer() && element("span", "wide", "Distinctness runs from 0, for a cluster that blends into another, to 1.")];
  const elsewhere = levels.flatMap((_, other) => {
    const found = other === level ? 0 : search(query, other).size;
    return found ? [" ", button("link", () => place.move({ level: other, picked: null, opened: null }), `${numberText(found)} at level ${other}.`)] : [];
  });
  const outcome = matches.size ? `${counted(matches.size, "cluster")} found.`
    : `No cluster matches “${query}”. The search reads numbers, names, keywords, profiles and exemplars, not every row.`;
  return [partial, outcome, elsewhere.length > 0 && " Also:", ...elsewhere];
}

function showTable() {
  const { sortedBy, sign } = table, columns = COLUMNS.filter((column) => column.applies?.() ?? true), nodes = [...place.shown];
  if (columns.includes(sortedBy)) nodes.sort((a, b) => sign * (sortedBy.key(a) - sortedBy.key(b)));
  table.rows = new Map((table.isWhole ? nodes : nodes.slice(0, FIRST_ROWS)).map((node) => [node, tableRow(node, columns)]));
  table.body.replaceChildren(...table.rows.values());
  setTabStop(table.body);
  find("#clusters thead tr").replaceChildren(...columns.map(tableHeader));
  find("#clusters h2").textContent = place.opened && !place.matches ? `Parts of ${place.opened.name}` : levels.length > 1 ? `Clusters of level ${place.level}` : "Clusters";
  find("#clusters .note").replaceChildren(...tableNote().filter(Boolean));
  Object.assign(find("#more"), { hidden: table.rows.size === nodes.length, textContent: `Show all ${numberText(nodes.length)}` });
  markPicked();
}

function markPicked() {
  table.rows.forEach((row, node) => row.classList.toggle("picked", node === place.picked));
}

function showWholeTable() {
  table.isWhole = true;
  showTable();
}

function updateTable(before) {
  find("#clusters input").value = place.query;
  if (table.rows.size && ["level", "opened", "query"].every((name) => place[name] === before[name])) return markPicked();
  table.isWhole = false;
  showTable();
  find("#clusters .scroll").scrollTop = 0;
}

find("#clusters input").addEventListener("input", ({ target }) => place.move({ query: target.value, picked: null }));
find("#more").addEventListener("click", () => {
  showWholeTable();
  table.body.rows[FIRST_ROWS].querySelector("button").focus();
});
addEventListener("beforeprint", showWholeTable);
