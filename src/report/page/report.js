// The filter and the table of tests. Text enters the page only as text nodes.
"use strict";

const PAGE = 200;
const byId = (id) => document.getElementById(id);

const tests = JSON.parse(byId("data").textContent).map(
  ([lane, name, status, [runs, failures], milliseconds, findings, remarks, failure], order) => ({
    lane, name, status, runs, failures, findings, remarks, failure, order,
    rate: failures / (runs || 1),
    time: milliseconds / (runs || 1),
    words: [lane, name, status, ...findings, ...remarks].join(" ").toLowerCase(),
  }),
);
const findings = [...document.querySelectorAll(".finding")].map((node) => ({
  node,
  id: node.id.slice("f-".length),
  words: node.textContent.toLowerCase(),
}));
let matching = [];
let shown = 0;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function nameCell(test) {
  const remarks = test.remarks.map((remark) => element("div", { className: "muted" }, remark));
  if (!test.failure) return [test.name, ...remarks];
  const [run, output, reproduce, log] = test.failure;
  const details = element(
    "details", {},
    element("summary", {}, test.name),
    element("p", { className: "muted" }, `The output of run ${run} `, log ? element("a", { href: log }, "(log)") : ""),
    element("pre", {}, output || "(nothing)"),
    element("code", { className: "command" }, reproduce),
  );
  return [details, ...remarks];
}

function rateCell(test) {
  const count = `${test.failures} of ${test.runs}`;
  if (!test.failures || test.runs < 2) return [count];
  const bar = element("span", { className: "rate" }, element("span", {}));
  bar.firstChild.style.width = `${100 * test.rate}%`;
  return [`${count} (${Number((100 * test.rate).toPrecision(2))}%)`, bar];
}

function findingLink(id) {
  const onclick = () => Object.assign(byId(`f-${id}`) ?? {}, { open: true, hidden: false });
  return [element("a", { href: `#f-${id}`, onclick }, element("code", {}, id)), " "];
}

function row(test) {
  const cells = [
    [element("span", { className: `badge ${test.status}` }, test.status)],
    nameCell(test),
    [test.lane],
    rateCell(test),
    [`${(test.time / 1000).toFixed(2)} s`],
    test.findings.flatMap(findingLink),
  ];
  return element("tr", {}, ...cells.map((children) => element("td", {}, ...children)));
}

function showMore() {
  byId("tests").append(...matching.slice(shown, shown + PAGE).map(row));
  shown += PAGE;
  byId("more").hidden = shown >= matching.length;
  byId("more").textContent = `Show more (${matching.length - shown} left)`;
}

function showCount(id, part, whole) {
  if (byId(id)) byId(id).textContent = part === whole ? whole : `${part} of ${whole}`;
}

function refresh() {
  const words = byId("filter").value.toLowerCase().split(/\s+/);
  const matches = (item) => words.every((word) => item.words.includes(word));
  matching = tests.filter(matches);
  // A finding names only its first tests, so it also matches through the others.
  const reached = new Set(matching.flatMap((test) => test.findings));
  for (const finding of findings) finding.node.hidden = !matches(finding) && !reached.has(finding.id);
  showCount("finding-count", findings.filter(({ node }) => !node.hidden).length, findings.length);
  showCount("test-count", matching.length, tests.length);
  byId("tests").replaceChildren();
  shown = 0;
  showMore();
}

for (const button of document.querySelectorAll("[data-sort]")) {
  const key = button.dataset.sort;
  const direction = key === "rate" || key === "time" ? -1 : 1;
  button.onclick = () => {
    tests.sort((a, b) => direction * ((a[key] > b[key]) - (a[key] < b[key])) || a.order - b.order);
    refresh();
  };
}
byId("filter").oninput = refresh;
byId("more").onclick = showMore;
refresh();
