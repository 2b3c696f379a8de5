// The list of items. Only a screenful or so is built at a time, so a long one opens at once.

const BATCH = 24;
const OPEN_REFERENCES = 5;

// A caption is one stop for Tab, and the arrow keys move among its words.
function pointableWords(caption, point) {
  const words = caption.pieces.map((piece) => element("span", "word", piece.trimStart()));
  words.forEach((word, index) => {
    word.tabIndex = index ? -1 : 0;
    word.onpointerenter = word.onfocus = () => point(word, index);
    word.onpointerleave = word.onblur = () => point(null);
    word.onkeydown = (event) => {
      const moves = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: words.length - 1 };
      const target = words[moves[event.key]];
      if (!target || event.altKey || event.metaKey) return;
      event.preventDefault();
      [word.tabIndex, target.tabIndex] = [-1, 0];
      target.focus();
    };
  });
  return words.flatMap((word, i) => [caption.pieces[i].match(/^\s*/)[0], word]);
}

function captionRow(caption, run, index, view) {
  const tags = caption.tags.map(([tag, probability]) => {
    const chip = element("span", "tag", tag, element("small", "", probability.toFixed(2)));
    chip.style.setProperty("--share", `${100 * probability}%`);
    return chip;
  });
  const point = (word, position) => {
    row.parentNode?.querySelectorAll(".lit").forEach((node) => node.classList.remove("lit"));
    if (!word) {
      view.hide();
      // The pointer has left, so a word that has the keyboard's focus takes over again.
      return row.parentNode?.querySelector(".word:focus-visible")?.onfocus();
    }
    const tag = tags[caption.tags.findIndex(([tag]) => tag === word.textContent)];
    for (const node of [word, tag]) node?.classList.add("lit");
    view.show(caption, position, index);
  };
  const explained = caption.attention.length || tags.length;
  const words = explained ? pointableWords(caption, point) : caption.pieces;
  const text = element("p", "text", ...words);
  text.dir = "auto";
  const score = element("span", "score", points(caption.score));
  score.title = "CIDEr × 100";
  const row = element("div", `caption ${runClass(index)}`, runName(run, index), text, score);
  if (tags.length) row.append(element("div", "tags", ...tags));
  return row;
}

function referenceList(references) {
  const list = (texts) =>
    element("ul", "", ...texts.map((text) => element("li", "", element("bdi", "", text))));
  const node = element("div", "references", list(references.slice(0, OPEN_REFERENCES)));
  const rest = references.slice(OPEN_REFERENCES);
  if (rest.length) {
    node.append(element("details", "", element("summary", "", `${rest.length} more`), list(rest)));
  }
  return element("div", "caption", element("span", "name quiet", "references"), node);
}

function card(entry, runs) {
  const view = viewer(entry);
  const title = element("h3", "", element("bdi", "", entry.name));
  if (entry.file !== entry.name) title.append(element("bdi", "quiet", entry.file));
  const rows = entry.captions.map((caption, i) => captionRow(caption, runs[i], i, view));
  const texts = element("div", "texts", ...rows, referenceList(entry.references));
  const kind = entry.picture?.frames === 1 ? "still" : "";
  return element("article", `panel ${kind}`, title, view.node, texts);
}

const folded = (text) => text.normalize("NFKC").toLowerCase();

function searchText(entry) {
  const captions = entry.captions.flatMap((c) => [c.pieces.join(""), ...c.tags.map(([tag]) => tag)]);
  return folded([entry.name, entry.file, ...captions, ...entry.references].join("\n"));
}

// The entries that hold every word or "quoted phrase" of the query, in the chosen order.
function chosen(entries) {
  const terms = [...folded(byId("search").value).matchAll(/"([^"]+)"|\S+/g)].map((m) => m[1] ?? m[0]);
  const found = entries.filter((entry) =>
    terms.every((term) => (entry.text ??= searchText(entry)).includes(term)));
  const order = byId("order").value;
  if (order === "id") {
    const { compare } = new Intl.Collator("en", { numeric: true });
    return found.sort((a, b) => compare(a.name, b.name));
  }
  const judge = byId("judge").value;
  const rank = (entry) => {
    const scores = entry.captions.map((caption) => caption.score);
    if (order === "gap") return Math.min(...scores) - Math.max(...scores);
    return (order === "best" ? -1 : 1) * (scores[judge] ?? sum(scores));
  };
  return found.sort((a, b) => rank(a) - rank(b));
}

function showItems({ runs, entries }) {
  const [list, next] = [byId("items"), byId("next")];
  let found = [];
  const extend = () => {
    const built = list.children.length;
    list.append(...found.slice(built, built + BATCH).map((entry) => card(entry, runs)));
    next.hidden = list.children.length === found.length;
  };
  const refresh = () => {
    found = chosen(entries);
    byId("judge").disabled = ["gap", "id"].includes(byId("order").value);
    byId("count").value = `${found.length.toLocaleString("en")} of ${counted(entries.length, "item")}`;
    if (byId("captions").getBoundingClientRect().top < 0) byId("captions").scrollIntoView();
    list.replaceChildren();
    extend();
  };
  runs.forEach((run, index) => byId("judge").append(new Option(run.name, index)));
  if (runs.length === 1) {
    byId("judge").hidden = true;
    byId("order").querySelector("[value=gap]").remove();
  }
  for (const id of ["search", "order", "judge"]) byId(id).oninput = refresh;
  next.onclick = extend;
  refresh();
  const nearEnd = (changes) => changes.at(-1).isIntersecting && extend();
  new IntersectionObserver(nearEnd, { rootMargin: "800px" }).observe(next);
}
