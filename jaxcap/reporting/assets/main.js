// Reads the report's content, which `content.py` describes, and fills the page.

const report = JSON.parse(byId("content").textContent);
const { runs, entries } = report;

document.title = `${runs.map((run) => run.name).join(", ")} · jaxcap report`;
const split = report.split === "all" ? "all splits" : `the ${report.split} split`;
byId("subject").append(`${counted(runs.length, "run")} on ${split}: ${counted(report.items_total, "item")}`);

const attends = entries.some((entry) => entry.captions.some((caption) => caption.attention.length));
byId("hint").append(
  "with each item’s CIDEr.",
  attends ? " Point at a word, or use Tab and the arrow keys, to see where the model looked." : "",
  entries.length < report.items_total
    ? ` A sample of ${counted(entries.length, "item")}, evenly spaced from worst to best.`
    : "",
);
byId("captions").hidden = !entries.length;

showScores(runs);
showCharts(runs);
showItems(report);
