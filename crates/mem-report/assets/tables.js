// The tables of what is alive at the instant, and of the weights.

const FIRST_ROWS = { alive: 25, owners: 10, ops: 12, modules: 12, weights: 8 };
const MORE_ROWS = 200;
const rowLimits = { ...FIRST_ROWS };

// A row is { cells, colour, remark, stack, block }. All cells but the first are figures.
function addRow(table, headings, { cells, colour, remark, stack, block }) {
  const row = append(table, "tr");
  const first = append(row, "td");
  let name = first;
  if (block !== undefined) {
    name = append(first, "button");
    Object.assign(row, { className: "link", onclick: () => selectBlock(block) });
    row.dataset.block = block;
    row.setAttribute("aria-current", block === view.selected);
  } else if (stack?.length) {
    const details = append(first, "details");
    name = append(details, "summary");
    append(details, "pre", stack.join("\n"));
  }
  if (colour !== undefined) append(name, "span", "", "swatch").style.background = `#${colour.toString(16).padStart(6, "0")}`;
  name.append(cells[0]);
  if (remark) append(first, "small", remark);
  cells.slice(1).forEach((text, at) => append(row, "td", text, columnClass(headings[at + 1])));
}

// Narrow screens leave their width to the names.
const columnClass = (heading) => (["Alive", "Share", "All steps", "driver calls"].includes(heading) ? "number optional" : "number");

function fillTable(table, headings, items, toRow) {
  table.replaceChildren();
  const header = append(table, "tr");
  headings.forEach((text, at) => append(header, "th", text, at > 0 ? columnClass(text) : ""));
  const limit = rowLimits[table.id] ?? items.length;
  for (const item of items.slice(0, limit)) addRow(table, headings, toRow(item));
  if (items.length <= limit) return;
  const cell = Object.assign(append(append(table, "tr"), "td"), { colSpan: headings.length });
  append(cell, "button", `and ${formatCount(items.length - limit)} more`, "more").onclick = () => {
    rowLimits[table.id] += Math.max(MORE_ROWS, limit);
    fillTable(table, headings, items, toRow);
    const next = table.rows[limit + 1];
    (next.querySelector("button, summary") ?? Object.assign(next, { tabIndex: -1 })).focus();
  };
}

function showFixedTables() {
  for (const { title, headings, rows } of report.tables) {
    append(element("tables"), "h3", title);
    fillTable(append(element("tables"), "table"), headings, rows, (cells) => ({ cells }));
  }
  placeWeights();
  element("owners-part").hidden = !hasOwners;
  element("groups").hidden = !hasGraph && !report.owners.some((owner) => owner.module || owner.operator);
  element("side").hidden = element("groups").hidden && report.tables.length === 0;
}

// They come before the picture if they are most of what does not fit.
function placeWeights() {
  const isBlamed = roomBytes !== null && roomBytes < topBytes && report.weights >= topBytes;
  if (!isBlamed) element("weights-later").append(element("weights-part"));
  element("weights-part").hidden = report.weight_list.length === 0;
  showWeights(report.weight_list);
}

function showWeights(weights) {
  const all = formatCount(report.weight_list.length);
  const some = weights === report.weight_list ? all : `${formatCount(weights.length)} found of ${all}`;
  element("weights-title").textContent = `Weights, largest first: ${some}. They are not drawn.`;
  fillTable(element("weights"), ["Weight", "Size", "Share"], weights, ([name, bytes, remark]) => ({
    cells: [name, formatBytes(bytes), `${((100 * bytes) / (report.weights || 1)).toFixed(1)}%`],
    remark,
  }));
}

function describeInstant(live, buffers) {
  const kernel = report.steps[view.instant];
  const when = kernel === undefined ? `time ${formatTime(view.instant)}` : `step ${formatTime(view.instant)}, ${kernel}`;
  const reserved = report.reserved.filter(({ end }) => view.instant < (end ?? Infinity)).map((held) => {
    const bytes = reservedAt(held, view.instant);
    return `; ${formatBytes(bytes)} ${held.label} (${formatBytes(Math.max(0, bytes - live))} unused)`;
  });
  const remark = failureTimes.includes(view.instant) ? ", where a request failed" : repeatedSteps.has(view.instant) ? ", a repeat" : "";
  return `At ${when}${remark}: ${formatBytes(live)} in ${formatCount(buffers)} buffers${reserved.join("")}`;
}

function showInstant() {
  const alive = aliveAt(view.instant).sort((a, b) => heldBytes[b] - heldBytes[a]);
  const live = alive.reduce((sum, i) => sum + heldBytes[i], 0);
  const share = (bytes) => `${((100 * bytes) / (live || 1)).toFixed(1)}%`;
  element("instant").textContent = describeInstant(live, alive.length);

  // The chosen buffer gets a row, however small it is.
  const rank = alive.indexOf(view.selected);
  const listed = rank < rowLimits.alive ? alive : [view.selected, ...alive.toSpliced(rank, 1)];
  fillTable(element("alive"), ["Buffer", "Alive", "Size", "Share"], listed, (i) => ({
    cells: [blocks.name[i], lifetimeText(i), formatBytes(heldBytes[i]), share(heldBytes[i])],
    remark: remarkOn(i),
    colour: colours[i],
    block: i,
  }));
  if (hasOwners) showOwners(alive, share);
  if (!element("groups").hidden) showGroups(alive, share);
}

// `alive` is largest first, so each owner shows the stack of its largest buffer.
function showOwners(alive, share) {
  const largest = new Map(alive.toReversed().map((i) => [ownerOf(i).name, i]));
  fillTable(element("owners"), ["Owner", "Size", "Share"], sumBy(alive, (i) => ownerOf(i).name), ([name, bytes]) => ({
    cells: [name, formatBytes(bytes), share(bytes)],
    colour: groupColours.get(name),
    stack: ownerOf(largest.get(name)).stack,
  }));
}

const overallSums = new Map();

function showGroups(alive, share) {
  const depth = Math.max(1, element("depth").valueAsNumber || 1);
  // A number belongs to the name before it, so `layer.3` is one level.
  const moduleToDepth = (i) => moduleOf(i).split(/(?=\/|\.\D)/).slice(0, depth).join("");
  for (const [table, heading, keyOf] of [["ops", "Producer", opOf], ["modules", "Module", moduleToDepth]]) {
    const key = `${table} ${depth}`;
    if (!overallSums.has(key)) overallSums.set(key, sumBy(heldBlocks, keyOf));
    const now = new Map(sumBy(alive, keyOf));
    const groups = overallSums.get(key).toSorted((a, b) => (now.get(b[0]) ?? 0) - (now.get(a[0]) ?? 0));
    fillTable(element(table), [heading, "Alive now", "Share", "All steps"], groups, ([name, bytes]) => ({
      cells: [name, now.has(name) ? formatBytes(now.get(name)) : "", now.has(name) ? share(now.get(name)) : "", formatBytes(bytes)],
      colour: table === "ops" && hasGraph ? groupColours.get(name) : undefined,
    }));
  }
}
