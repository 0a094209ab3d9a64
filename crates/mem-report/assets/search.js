// Finds tensors and buffers by their name, kernel, operator, module or stack; weights; and kernels that make no buffer.

let searchTexts = null;
let results = [];
let foundWeights = [];
let nextResult = 0;

// A whole name comes before a part of one, and that before the rest.
const [WHOLE, PART, ELSEWHERE] = [0, 1, 2];
function rankOf(query, ...names) {
  const lower = names.map((name) => name.toLowerCase());
  return lower.includes(query) ? WHOLE : lower.some((name) => name.includes(query)) ? PART : ELSEWHERE;
}

// Each result has its rank, what shows it, and the buffer that it lies in, if any.
function findBlocks(query) {
  searchTexts ??= everyBlock.map((i) => [blocks.name[i], blocks.detail[i], kernelOf(i), opOf(i), moduleOf(i)].join("\n").toLowerCase());
  const isInStack = report.owners.map((owner) => owner.stack.some((frame) => frame.toLowerCase().includes(query)));
  return everyBlock
    .filter((i) => searchTexts[i].includes(query) || isInStack[blocks.owner[i]])
    .map((i) => ({ block: i, rank: rankOf(query, blocks.name[i], kernelOf(i)), show: () => showBlock(i) }));
}

function findGuests(query) {
  const found = blocks.guests.flatMap((guests, i) => guests.map((guest) => ({ block: i, rank: rankOf(query, guest.name), show: () => showBlock(i, guest) })));
  return found.filter(({ rank }) => rank !== ELSEWHERE);
}

function showBlock(i, guest) {
  selectBlock(i, guest);
  element("details").scrollIntoView({ block: "nearest" });
}

function showStep(step) {
  goToInstant(step);
  element("instant").scrollIntoView({ block: "nearest" });
}

function showWeight(position) {
  rowLimits.weights = Math.max(rowLimits.weights, position + 1);
  showWeights(foundWeights);
  const row = element("weights").rows[position + 1];
  row.setAttribute("aria-current", true);
  row.scrollIntoView({ block: "nearest" });
}

function search(text) {
  const query = text.trim().toLowerCase();
  const found = query ? [...findBlocks(query), ...findGuests(query)] : [];
  const producers = new Set(found.map(({ block }) => blocks.producer[block]));
  const steps = [...report.steps.keys()].filter((step) => query && !producers.has(step) && report.steps[step].toLowerCase().includes(query));
  foundWeights = report.weight_list.filter(([name, , remark]) => query && rankOf(query, name, remark) !== ELSEWHERE);
  showWeights(foundWeights.length > 0 ? foundWeights : report.weight_list);
  results = [
    ...found,
    ...foundWeights.map(([name], position) => ({ rank: rankOf(query, name), show: () => showWeight(position) })),
    ...steps.map((step) => ({ rank: rankOf(query, report.steps[step]), show: () => showStep(step) })),
  ].sort((a, b) => a.rank - b.rank);
  nextResult = 0;
  view.matches = found.length > 0 || (query && results.length === 0) ? [...new Set(found.map(({ block }) => block))] : null;
  element("matches").textContent = query ? `${formatCount(results.length)} found${results.length ? "; Enter goes to the next" : ""}` : "";
  requestDraw();
}

function showNextResult() {
  if (results.length === 0) return;
  const position = nextResult++ % results.length;
  results[position].show();
  element("matches").textContent = `${formatCount(position + 1)} of ${formatCount(results.length)}`;
}
