
// Fills the page from the JSON that report.py wrote into it.

const TYPED = { u1: Uint8Array, "<i4": Int32Array, "<f8": Float64Array };
const find = (selector) => document.querySelector(selector);
const percent = (share) => `${(100 * share).toFixed(share > 0 && share < 0.001 ? 3 : 1)}%`;

const content = JSON.parse(find("#content").textContent, (_, value) =>
  value?.typed ? new TYPED[value.typed](Uint8Array.from(atob(value.bytes), (byte) => byte.charCodeAt(0)).buffer) : value);

const traitText = (trait) => (trait.means ? `${trait.name} ${trait.higher ? "▲" : "▼"}` : trait.name);
const traitsText = (row) => row.traits.map(traitText).join(", ");
const traitChips = (row) => row.traits.map((trait) => element("span", "trait", traitText(trait)));
const shareOf = (row) => percent(row.size / content.n_rows);

const page = {
  picked: null,
  color: (cluster) => content.palette[cluster % content.palette.length],
  name: (cluster) => [`Cluster ${cluster}`, traitsText(content.clusters[cluster] ?? { traits: [] })].filter(Boolean).join(": "),
  pick(cluster) {
    page.picked = cluster;
    tableRows.forEach((line, number) => line.classList.toggle("picked", number === cluster));
    showDetail();
    for (const plot of plots) plot.draw();
  },
};

function swatch(cluster) {
  const made = element("span", "swatch");
  made.style.background = page.color(cluster);
  return made;
}

function fields(exemplar, first = 0) {
  return exemplar
    .map((cell, i) => element("span", "field", element("small", "", `${content.columns[i]} `), element("bdi", "", cell), " "))
    .slice(first);
}

function showLegend(panel) {
  const entries = content.clusters.map((row) =>
    button("entry", () => page.pick(row.cluster), swatch(row.cluster), element("b", "", row.cluster),
      element("span", "share", shareOf(row)), traitsText(row)));
  panel.append(element("h2", "", "Largest first"), element("p", "note", "Pick a cluster here, on the map or in the table."), ...entries);
}

function showTraits(panel, row) {
  panel.append(element("h3", "", "What sets it apart"));
  if (!row.traits.length) return panel.append(element("p", "note", "Nothing stands out alone."));
  if (!row.traits[0].means) return panel.append(...traitChips(row));
  const line = (tag, name, means) => element("tr", "", element(tag, "", name), ...means.map((mean) => element(tag, "number", mean)));
  panel.append(element("table", "", line("th", "Mean, in the sample", ["here", "elsewhere"]),
    ...row.traits.map((trait) => line("td", traitText(trait), trait.means))));
}

function showDetail() {
  const panel = find("#detail"), cluster = page.picked, row = content.clusters[cluster];
  panel.replaceChildren();
  panel.scrollTop = 0;
  if (cluster === null) return showLegend(panel);
  panel.append(element("div", "heading", element("h2", "", swatch(cluster), `Cluster ${cluster}`), button("", () => page.pick(null), "Show all")));
  if (!row) return panel.append(element("p", "note", "It is too small to be listed here: see clusters.parquet."));
  panel.append(element("p", "note", `${numberText(row.size)} rows (${shareOf(row)}), ${numberText(row.noise)} of them noise. Its centre is row ${row.center_row}.`));
  showTraits(panel, row);
  panel.append(element("h3", "", "Exemplars"), ...row.exemplars.map((exemplar) => element("div", "exemplar", ...fields(exemplar))));
}

const COLUMNS = [
  { title: "Cluster", key: (row) => row.cluster, cell: (row) => [swatch(row.cluster), row.cluster] },
  { title: "Rows", key: (row) => row.size, cell: (row) => [numberText(row.size)] },
  { title: "Noise", key: (row) => row.noise / (row.size || 1), cell: (row) => [percent(row.noise / (row.size || 1))] },
  { title: "Distinctness", key: (row) => row.distinctness ?? -1, cell: (row) => [row.distinctness?.toFixed(2) ?? ""] },
  { title: "What sets it apart", cell: traitChips },
  { title: "Best exemplar", cell: (row) => fields(row.exemplars[0] ?? [], content.columns.length > 1 ? 1 : 0) },
];

const tableRows = content.clusters.map((row) => {
  const line = element("tr", "", ...COLUMNS.map((column) => element("td", column.key ? "number" : "words", ...column.cell(row))));
  line.addEventListener("click", () => {
    page.pick(row.cluster);
    find("#detail").scrollIntoView({ block: "nearest", behavior: "smooth" });
  });
  return line;
});

function sortBy(column, header) {
  const sign = header.ariaSort === "ascending" ? -1 : 1;
  for (const other of header.parentNode.children) other.ariaSort = null;
  header.ariaSort = sign > 0 ? "ascending" : "descending";
  const sorted = [...content.clusters].sort((a, b) => sign * (column.key(a) - column.key(b)));
  find("#clusters tbody").append(...sorted.map((row) => tableRows[row.cluster]));
}

function showTable() {
  const headers = COLUMNS.map((column) => {
    const header = element("th", column.key ? "number" : "");
    header.append(column.key ? button("", () => sortBy(column, header), column.title) : column.title);
    return header;
  });
  find("#clusters thead tr").append(...headers);
  sortBy(COLUMNS[0], headers[0]);
  const listed = content.clusters.length;
  find("#clusters .note").textContent =
    (listed < content.n_clusters ? `The ${listed} largest of ${numberText(content.n_clusters)}; clusters.parquet has them all. ` : "") +
    "Distinctness runs from 0, for a cluster that blends into another, to 1.";
  find("#clusters input").addEventListener("input", ({ target }) => {
    for (const row of content.clusters) {
      const text = [traitsText(row), ...row.exemplars.flat()].join("\n").toLowerCase();
      tableRows[row.cluster].hidden = !text.includes(target.value.toLowerCase());
    }
  });
}

find("main").hidden = false;
find("h1").textContent = content.headline;
document.title = `${content.headline} · peakscale`;
find("#facts").textContent = content.facts;
find("#checks").append(...content.checks.map((check) =>
  element("div", check.warns ? "card warns" : "card", check.name, element("b", "", check.value), element("p", "note", check.text))));
for (const [name, value] of Object.entries(content.settings)) find("#settings dl").append(element("dt", "", name), element("dd", "", value));
const plots = Object.entries(content.charts).map(([id, chart]) =>
  new Plot(find(`#${id}`) ?? find("#charts").appendChild(Object.assign(element("section", "card"), { id })), chart, page));
showTable();
showDetail();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => page.pick(page.picked));
addEventListener("keydown", (event) => event.key === "Escape" && page.pick(null));
