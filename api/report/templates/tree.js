// The tree of clusters, and the reader's place in it, which the address keeps.

const TYPED = { u1: Uint8Array, "<i4": Int32Array, "<f8": Float64Array };
const BORROWED_EXEMPLARS = 8;

function decoded(_, value) {
  if (!value?.typed) return value;
  const text = atob(value.bytes), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new TYPED[value.typed](bytes.buffer);
}

const content = JSON.parse(find("#content").textContent, decoded);
const levels = content.levels.map((level) => ({ ...level, nodes: [], byCluster: new Map() }));
const answer = levels.findIndex((level) => level.is_answer);

for (const node of JSON.parse(find("#listing").textContent)) {
  node.parts = [];
  node.above = levels[node.level - 1]?.byCluster.get(node.parent);
  node.above?.parts.push(node);
  levels[node.level].nodes.push(node);
  levels[node.level].byCluster.set(node.cluster, node);
}

// A cluster that is too small to be listed can still be met on a chart.
function nodeAt(level, cluster) {
  const known = levels[level].byCluster;
  if (!known.has(cluster)) known.set(cluster, { level, cluster, name: `cluster ${cluster}`, parts: [] });
  return known.get(cluster);
}

// After an update, ids have gaps.
const exists = (level, cluster) => levels[level].byCluster.has(cluster) || (!content.changes && cluster < levels[level].count);
const labelPlaces = content.map_levels.map(({ labelled, x, y }) => new Map(Array.from(labelled, (cluster, i) => [cluster, [x[i], y[i]]])));
const ancestorAt = (node, level) => (node && node.level > level ? ancestorAt(node.above, level) : node);
const isWithin = (node, broad) => ancestorAt(node, broad.level) === broad;
const partsAt = (node, level) => (node.level < level ? node.parts.flatMap((part) => partsAt(part, level)) : [node]);
const colorOf = (cluster) => content.palette[cluster % content.palette.length];
const shareOf = (node) => percent(node.size / content.total);

// Only the level of the answer has exemplars. A broader cluster takes its parts' in turn.
function exemplarsOf(node, most = BORROWED_EXEMPLARS) {
  const lists = partsAt(node, answer).map((part) => part.exemplars ?? []);
  const ranked = lists.flatMap((list) => list.map((cells, rank) => ({ cells, rank })));
  return ranked.sort((a, b) => a.rank - b.rank).slice(0, most).map(({ cells }) => cells);
}

const place = {
  level: answer,
  opened: null, // A broader cluster, whose parts alone are shown.
  picked: null, // A cluster of `level`.
  query: "",
  matches: null, // Of the query, at `level`: a map from node to the text that matched.
  listeners: [],

  get focus() {
    return place.picked ?? place.opened;
  },
  get shown() {
    if (place.matches) return [...place.matches.keys()];
    return place.opened ? partsAt(place.opened, place.level).sort((a, b) => b.size - a.size) : levels[place.level].nodes;
  },
  move(change) {
    const before = { ...place };
    Object.assign(place, change);
    if (place.query !== before.query || place.level !== before.level) place.matches = search(place.query, place.level);
    for (const listener of place.listeners) listener(before);
    place.save();
  },
  pick(node) {
    const staysOpen = place.opened && node.level > place.opened.level && isWithin(node, place.opened);
    place.move({ level: node.level, picked: node, opened: staysOpen ? place.opened : null });
  },
  open(node, level = node.level + 1) {
    place.move({ level, opened: node, picked: null, query: "" });
  },
  toLevel(level) {
    const { focus, opened } = place;
    if (level === place.level) return;
    if (focus && level > focus.level) return place.open(focus, level);
    place.move({ level, picked: ancestorAt(focus, level) ?? null, opened: opened && opened.level < level ? opened : null });
  },
  back() {
    if (place.picked) place.move({ picked: null });
    else if (place.opened) place.toLevel(place.opened.level);
    else place.move({ query: "" });
  },
  save() {
    const { level, picked, opened, query } = place;
    const fields = { level, open: opened && `${opened.level}.${opened.cluster}`, pick: picked?.cluster, find: query || null };
    const hash = new URLSearchParams(Object.entries(fields).filter(([, value]) => value !== null && value !== undefined));
    try {
      history.replaceState(null, "", `#${hash}`);
    } catch {
      // A sandboxed frame has no address to keep it in.
    }
  },
  load() {
    const fields = new URLSearchParams(location.hash.slice(1));
    const below = (text, limit) => (/^\d+$/.test(text ?? "") && +text < limit ? +text : null);
    const nodeIn = (level, text) => (level === null || below(text, Infinity) === null || !exists(level, +text) ? null : nodeAt(level, +text));
    const level = below(fields.get("level"), levels.length) ?? answer, [broad, cluster] = (fields.get("open") ?? "").split(".");
    place.move({ level, picked: nodeIn(level, fields.get("pick")), opened: nodeIn(below(broad, level), cluster), query: fields.get("find") ?? "" });
  },
};
