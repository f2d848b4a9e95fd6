"use strict";
// Lists the utterances, a few at a time. What is shown is kept in the address, so it can be linked.
// Transcripts reach the page only as text nodes.

const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const systems = data.systems;
const utterances = data.rows.map(([id, speaker, reference, edits, expansions]) => (
  {id, speaker, reference, edits, expansions}
));
const FIRST_PAGE = 8, PAGE = 50, LINES = 12, CHARACTER_PIXELS = 7.9;
const labelWidth = Math.min(24, Math.max(9, ...systems.map((name) => name.length))) + 2;
let state, listed;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const formatCount = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
const splitWords = (text) => (text ? text.split(" ") : []);

// One system's cells. Slot 2i holds what was inserted before reference word i, and 2i + 1 that word.
function buildSlots(words, edits) {
  const found = [[], ...words.flatMap((word) => [[{word, kind: ""}], []])];
  for (const [index, reference, hypothesis] of edits) {
    if (!reference) found[2 * index].push({word: hypothesis, kind: "insertion"});
    else if (hypothesis) found[2 * index + 1] = [{word: hypothesis, kind: "substitution"}];
    else found[2 * index + 1] = [{word: reference, kind: "deletion"}];
  }
  return found;
}

function buildHypothesis(reference, edits) {
  const words = splitWords(reference);
  for (const [index, referenceWord, hypothesis] of [...edits].reverse()) {
    words.splice(index, referenceWord ? 1 : 0, ...splitWords(hypothesis));
  }
  return words.join(" ");
}

function buildSearchText(u) {
  const hypotheses = u.edits.map((edits, s) => (
    buildHypothesis(u.expansions?.[s] ?? u.reference, edits)
  ));
  return [u.id, u.reference, ...hypotheses].join("\n").toLowerCase();
}

function buildFilter(query) {
  const phrase = [], tests = [];
  for (const term of query.toLowerCase().split(/\s+/).filter(Boolean)) {
    const pair = term.split(/→|->/);
    if (term.startsWith("speaker:")) {
      tests.push((u) => u.speaker.toLowerCase().replace(/\s+/g, "_") === term.slice(8));
    } else if (pair.length === 2) {
      const isPair = ([, a, b]) => a.toLowerCase() === pair[0] && b.toLowerCase() === pair[1];
      tests.push((u) => u.edits[state.of].some(isPair));
    } else phrase.push(term);
  }
  const searchText = phrase.join(" ");
  if (searchText) tests.push((u) => (u.text ??= buildSearchText(u)).includes(searchText));
  return (u) => tests.every((test) => test(u));
}

// The alignment of some systems with one reference, as tables that each fit the page's width.
function buildTables(reference, names, edits) {
  const words = splitWords(reference);
  const rows = [[], ...edits].map((each) => buildSlots(words, each));
  const maxWidth = ($("list").clientWidth - 32) / CHARACTER_PIXELS - labelWidth;
  const width = (cell) => (cell ? cell.word.replace(/[\u2e80-\ud7ff]/g, "xx").length : 0)
    + (cell?.kind === "insertion") + 1.05;
  const lines = [[]];
  let used = 0;
  rows[0].forEach((_, slot) => {
    for (let k = 0; rows.some((row) => row[slot][k]); k++) {
      const column = rows.map((row) => row[slot][k]), wide = Math.max(...column.map(width));
      if (used && used + wide > maxWidth) { lines.push([]); used = 0; }
      lines.at(-1).push(column);
      used += wide;
    }
  });
  const shown = (cell) => element("td", "", cell ? element("span", cell.kind, cell.word) : "");
  return lines.map((line) => () => element("table", "", ...["reference", ...names].map((name, r) => (
    element("tr", "", element("th", "", shortenName(name)), ...line.map((column) => shown(column[r])))
  ))));
}

// The ends of file names tell them apart better than their directories do.
const shortenName = (name) => (name.length > labelWidth - 2 ? "…" + name.slice(3 - labelWidth) : name);

function buildCard(u) {
  const chosen = state.view === "fixed" || state.view === "broken"
    ? [state.against, state.of] : systems.map((_, s) => s);
  const getExpansion = (s) => u.expansions?.[s] ?? u.reference;
  const tables = [...new Set(chosen.map(getExpansion))].flatMap((reference) => {
    const group = chosen.filter((s) => getExpansion(s) === reference);
    return buildTables(reference, group.map((s) => systems[s]), group.map((s) => u.edits[s]));
  });
  const details = [
    u.speaker && `speaker ${u.speaker}`, formatCount(splitWords(u.reference).length, "word"),
  ];
  const errors = chosen.map((s) => (
    element("span", "", `${shortenName(systems[s])} `, element("b", "", u.edits[s].length))
  ));
  const head = element("h3", "", u.id, element("span", "", details.filter(Boolean).join(" · ")));
  head.append(element("span", "", "errors:"), ...errors);
  const node = element("article", "", head), rest = element("button", "");
  const extend = (n) => {
    rest.before(...tables.splice(0, n).map((table) => table()));
    rest.textContent = `Go on: ${formatCount(tables.length, "more line")}`;
    if (!tables.length) rest.remove();
  };
  node.append(rest);
  rest.onclick = () => extend(10 * LINES);
  extend(LINES);
  return node;
}

function showMore(n) {
  const done = $("list").children.length;
  $("list").append(...listed.slice(done, done + n).map(buildCard));
  $("more").hidden = done + n >= listed.length;
}

function show() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const system = (key, otherwise) => (
    systems.includes(parameters.get(key)) ? systems.indexOf(parameters.get(key)) : otherwise
  );
  const errors = (u) => u.edits[state.of].length;
  const gain = (u) => u.edits[state.against].length - errors(u);
  const ranks = {worst: errors, fixed: gain, broken: (u) => -gain(u), all: () => 1};
  state = {
    view: Object.hasOwn(ranks, parameters.get("view")) ? parameters.get("view") : "worst",
    q: parameters.get("q") ?? "",
    of: system("of", data.after),
    against: system("against", data.before),
  };
  const matching = utterances.filter(buildFilter(state.q));
  for (const button of $("views").children) {
    const rank = ranks[button.value], found = matching.filter((u) => rank(u) > 0);
    button.lastChild.textContent = found.length.toLocaleString("en");
    button.setAttribute("aria-pressed", button.value === state.view);
    button.hidden = systems.length < 2 && ["fixed", "broken"].includes(button.value);
    if (button.value === state.view) listed = found.sort((a, b) => rank(b) - rank(a));
  }
  const [of, against] = [systems[state.of], systems[state.against]];
  $("status").textContent = formatCount(listed.length, "utterance") + {
    worst: ` with errors in ${of}, the most first`,
    fixed: ` with fewer errors in ${of} than in ${against}`,
    broken: ` with more errors in ${of} than in ${against}`,
    all: ", in order",
  }[state.view];
  [$("of").value, $("against").value] = [of, against];
  if ($("filter").value !== state.q) $("filter").value = state.q;
  $("list").replaceChildren();
  showMore(FIRST_PAGE);
}

function change(key, value) {
  const parameters = new URLSearchParams(location.hash.slice(1));
  parameters.set(key, value);
  history.replaceState(null, "", `#${parameters}`);
  show();
}

for (const id of ["of", "against"]) {
  $(id).append(...systems.map((name) => new Option(name, name)));
  $(id).onchange = () => change(id, $(id).value);
}
for (const button of $("views").children) button.onclick = () => change("view", button.value);
$("pair").hidden = systems.length < 2;
$("list").style.setProperty("--label", `${labelWidth}ch`);
$("filter").oninput = () => change("q", $("filter").value);
$("more").onclick = () => showMore(PAGE);
onhashchange = () => { show(); $("utterances").scrollIntoView(); };
show();
