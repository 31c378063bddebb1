// Finds clusters by their number, or by words in any order, whatever their case and accents.

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase().replaceAll("ς", "σ");
const wordsOf = (query) => folded(query).split(/[\s,]+/).filter(Boolean);

// The most telling first.
function textsOf(node) {
  node.texts ??= [
    node.name,
    (node.keywords ?? []).join(", "),
    ...(node.profile ?? []).map((trait) => trait.text),
    ...exemplarsOf(node, Infinity).map((cells) => cells.slice(cells.length > 1 ? 1 : 0).join(" · ")),
    node.change ?? "",
  ].map((text) => ({ text, plain: folded(text) }));
  return node.texts;
}

function search(query, level) {
  const words = wordsOf(query), number = /^(cluster\s*|#)?(\d+)$/.exec(words.join(" "));
  if (!words.length) return null;
  const found = number && exists(level, +number[2]) ? [{ node: nodeAt(level, +number[2]), rank: -1 }] : [];
  for (const node of number?.[1] ? [] : levels[level].nodes) {
    const texts = textsOf(node), rank = texts.findIndex(({ plain }) => words.every((word) => plain.includes(word)));
    if (rank >= 0 && node !== found[0]?.node) found.push({ node, rank: Math.min(rank, 2), text: rank ? texts[rank].text : null });
  }
  return new Map(found.sort((a, b) => a.rank - b.rank).map(({ node, text }) => [node, text]));
}

// The text as nodes, with the query's words marked.
function marked(text, query) {
  const characters = [...text], plain = characters.map(folded), whole = plain.join("");
  const owners = plain.flatMap((piece, i) => Array(piece.length).fill(i)), hits = new Set();
  for (const word of wordsOf(query)) {
    for (let at = whole.indexOf(word); at >= 0; at = whole.indexOf(word, at + 1)) {
      for (const owner of owners.slice(at, at + word.length)) hits.add(owner);
    }
  }
  const runs = [];
  characters.forEach((character, i) => {
    const isHit = plain[i] ? hits.has(i) : runs.at(-1)?.isHit;
    if (runs.length && runs.at(-1).isHit === isHit) runs.at(-1).text += character;
    else runs.push({ isHit, text: character });
  });
  return runs.map((run) => (run.isHit ? element("mark", "", run.text) : run.text));
}
