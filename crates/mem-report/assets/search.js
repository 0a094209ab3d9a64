// Finds buffers by their name, kernel, operator, module or stack, and kernels that make no buffer.

let searchTexts = null;
let results = [];
let nextResult = 0;

function findBlocks(query) {
  searchTexts ??= everyBlock.map((i) => [blocks.name[i], blocks.detail[i], kernelOf(i), opOf(i), moduleOf(i)].join("\n").toLowerCase());
  const isInStack = report.owners.map((owner) => owner.stack.some((frame) => frame.toLowerCase().includes(query)));
  const found = everyBlock.filter((i) => searchTexts[i].includes(query) || isInStack[blocks.owner[i]]);
  // A whole name comes before a part of one, and that before the rest.
  const rank = (i) => [blocks.name[i], kernelOf(i)].map((name) => name.toLowerCase())
    .reduce((best, name) => Math.min(best, name === query ? 0 : name.includes(query) ? 1 : 2), 2);
  return [0, 1, 2].flatMap((wanted) => found.filter((i) => rank(i) === wanted));
}

function search(text) {
  const query = text.trim().toLowerCase();
  const found = query ? findBlocks(query) : [];
  const producers = new Set(found.map((i) => blocks.producer[i]));
  const steps = [...report.steps.keys()].filter((step) => query && !producers.has(step) && report.steps[step].toLowerCase().includes(query));
  results = [...found.map((i) => () => selectBlock(i)), ...steps.map((step) => () => goToInstant(step))];
  nextResult = 0;
  view.matches = found.length > 0 || (query && steps.length === 0) ? found : null;
  element("matches").textContent = query ? `${formatCount(results.length)} found${results.length ? "; Enter goes to the next" : ""}` : "";
  requestDraw();
}

function showNextResult() {
  if (results.length === 0) return;
  const position = nextResult++ % results.length;
  results[position]();
  element("matches").textContent = `${formatCount(position + 1)} of ${formatCount(results.length)}`;
  element(view.selected < 0 ? "instant" : "details").scrollIntoView({ block: "nearest" });
}
