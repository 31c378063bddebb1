// Puts the page together.

window.charts = {};

function showHeader() {
  find("h1").textContent = content.headline;
  document.title = `${content.headline} · peakscale`;
  find("#facts").textContent = content.facts;
  find("#warnings").append(...content.warnings.map((text) => element("p", "card warns", element("b", "", "Warning "), text)));
  find("#checks").append(...content.checks.map((check) =>
    element("div", check.warns ? "card warns" : "card", element("b", "", check.value), ` ${check.name}`, note(check.text))));
}

function showChanges() {
  const counts = ["kept", "new", "split", "merged"].filter((kind) => content.changes[kind]).map((kind) => `${numberText(content.changes[kind])} ${kind}`);
  const changed = levels[answer].nodes.filter((node) => node.change && node.change !== "kept");
  const entry = (node) => button("entry", () => place.pick(node), swatch(node), element("b", "", `${node.cluster}`),
    element("bdi", "", node.name), element("span", "share", `${changeText(node)} · ${shareOf(node)}`));
  const list = moveByArrows(element("div", "entries", ...changed.slice(0, LISTED_ENTRIES).map(entry)));
  setTabStop(list);
  find("#changes").append(element("h2", "", "What the update changed"), note(`Clusters: ${counts.join(", ")}.`), list);
  find("#changes").hidden = false;
}

function showFooter() {
  const line = (tag, ...cells) => element("tr", "", ...cells.map((cell, i) => element(tag, i === 2 ? "number" : "", cell)));
  const features = content.features.filter((feature) => feature.share !== null).sort((a, b) => b.share - a.share);
  find("#features").hidden = !features.length;
  find("#features table").append(line("th", "Column", "Treatment", "Share of the distances"),
    ...features.map((feature) => line("td", feature.name, feature.treatment, percent(feature.share))));
  for (const [name, value] of Object.entries(content.settings)) find("#settings dl").append(element("dt", "", name), element("dd", "", value));
}

const steps = levels.map((level, number) =>
  button("step", () => place.toLevel(number), element("small", "", `level ${number}`), element("b", "", numberText(level.count)),
    element("small", "", level.is_answer ? "chosen" : "clusters")));

function showLevel() {
  const { column, command, is_recut } = levels[place.level];
  steps.forEach((step, number) => step.setAttribute("aria-pressed", number === place.level));
  const advice = is_recut ? "To make a run of this level, in the run's folder:" : "To read it in Python, in the run's folder:";
  find("#command").replaceChildren(note(`${levels.length > 1 ? "This level" : "The answer"} is the column “${column}” of the labels. ${advice}`), element("code", "", command));
}

function frameOpened() {
  const { opened } = place, { dots } = content.charts.map;
  if (!opened) return [charts.map, charts.levels].forEach((chart) => chart?.reset());
  const own = dotsOf(opened);
  charts.map?.frame(own.map((dot) => dots.x[dot]), own.map((dot) => dots.y[dot]));
  if (opened.top !== undefined) charts.levels?.frame([0], [opened.top, opened.top + opened.size]);
}

function layersOf(id, chart) {
  const { spec } = chart;
  if (id === "map") return [mapLayer(chart), labelsLayer(chart, mapLabels)];
  if (id === "levels") return [boxesLayer(chart)];
  return [
    spec.dots && decisionLayer(chart),
    spec.bars && barsLayer(chart),
    spec.lines.length && linesLayer(chart),
    spec.rules.length && guidesLayer(chart),
    spec.labels && labelsLayer(chart, () => numberLabels(spec.labels), spec.dots ? 14 : 0),
  ].filter(Boolean);
}

async function showCharts() {
  const { map, ...others } = content.charts;
  if (content.is_geographic) map.x.ticks = map.y.ticks = "none"; // Kept to scale, the frame may reach past the poles.
  if (others.sizes) others.sizes.y.fixed = true;
  for (const [id, spec] of Object.entries({ map, ...(levels.length > 1 && { levels: LEVELS_CHART }), ...others })) {
    const card = id === "map" ? find("#map") : find("#charts").appendChild(Object.assign(element("section", "card"), { id: `${id}-chart` }));
    const chart = new Chart(card, spec, { roams: id === "map" });
    await chart.show(layersOf(id, chart));
    charts[id] = chart;
    chart.update(); // The reader may have moved meanwhile.
    if (place.opened && ["map", "levels"].includes(id)) frameOpened();
    await new Promise((resume) => setTimeout(resume)); // The page answers the reader between charts.
  }
  find("main").setAttribute("aria-busy", "false");
}

place.listeners.push(showLevel, showPanel, updateTable, (before) => {
  for (const chart of Object.values(charts)) chart.update();
  if (place.opened !== before.opened) frameOpened();
});
addEventListener("hashchange", place.load);
addEventListener("keydown", (event) => {
  if (event.key === "/" && event.target !== find("#clusters input")) {
    event.preventDefault();
    find("#clusters input").focus();
  } else if (event.key === "Escape") {
    const row = panel.contains(event.target) && table.rows.get(place.picked)?.contains(table.returnTo) && table.returnTo;
    place.back();
    if (row) row.focus();
  }
});

find("main").hidden = false;
showHeader();
if (content.changes) showChanges();
if (levels.length > 1) find("#steps").append(...steps);
showFooter();
place.load();
showCharts();
