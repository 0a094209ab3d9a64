// The figures and tables. Names are only ever set as text.

const MAX_ROWS = 200;
const MAX_GROUPS = 12;

function append(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function showFacts() {
  document.title = `${report.title} - npumem`;
  element("title").textContent = report.title;
  element("notes").textContent = report.notes.join(" ");
  const total = report.weights === null ? null : peakBytes + report.weights;
  const sizes = [
    ["Peak", peakBytes],
    ["Lower bound", report.lower_bound],
    ["Most alive (the curve)", curve.maxLoad],
    ["Weights (not drawn)", report.weights],
    ["Total", total],
    ["Capacity", report.capacity],
  ];
  const shown = sizes.filter(([, bytes]) => bytes !== null).map(([label, bytes]) => [label, formatBytes(bytes)]);
  for (const [label, value] of [...shown, ["Buffers", formatCount(blockCount)], ...report.facts]) {
    const fact = append(element("facts"), "div");
    append(fact, "dt", label);
    append(fact, "dd", value);
  }
}

// Columns from `firstNumber` on are numbers. A row is { cells, colour, onClick }.
function fillTable(table, headings, firstNumber, rows, leftOut) {
  const addRow = (tag, cells) => {
    const row = append(table, "tr");
    cells.forEach((text, at) => (append(row, tag, text, at >= firstNumber ? "number" : "").title = text));
    return row;
  };
  table.replaceChildren();
  addRow("th", headings);
  for (const { cells, colour, onClick } of rows) {
    const row = Object.assign(addRow("td", cells), onClick && { onclick: onClick, className: "link" });
    if (colour === undefined) continue;
    const swatch = append(row.firstChild, "span", "", "swatch");
    swatch.style.background = `#${colour.toString(16).padStart(6, "0")}`;
    row.firstChild.prepend(swatch);
  }
  if (leftOut > 0) addRow("td", [`and ${formatCount(leftOut)} more`]);
}

const lifetimeText = (i) => `${formatTime(blocks.lower[i])}..${formatTime(blocks.upper[i])}`;

function describeBlock(i) {
  const origin = hasGraph ? [`${opOf(i)} in ${moduleOf(i)}`, blocks.detail[i].slice(0, 300)] : [];
  const place = `${formatBytes(blocks.bytes[i])} at ${formatCount(blocks.offset[i])}, alive ${lifetimeText(i)}`;
  return [blocks.name[i], place, ...origin].filter(Boolean).join("\n");
}

function showInstant(onPick) {
  const alive = aliveAt(view.instant).sort((a, b) => blocks.bytes[b] - blocks.bytes[a]);
  const live = alive.reduce((sum, i) => sum + blocks.bytes[i], 0);
  const share = (bytes) => `${((100 * bytes) / live).toFixed(1)}%`;
  const kernel = report.steps[view.instant];
  const when = kernel === undefined ? `time ${formatTime(view.instant)}` : `step ${formatTime(view.instant)}, ${kernel}`;
  element("instant").textContent = `At ${when}: ${formatBytes(live)} in ${formatCount(alive.length)} buffers`;

  const rows = alive.slice(0, MAX_ROWS).map((i) => ({
    cells: [blocks.name[i], ...(hasGraph ? [blocks.detail[i]] : []), lifetimeText(i), formatBytes(blocks.bytes[i]), share(blocks.bytes[i])],
    colour: colours[i],
    onClick: () => onPick(i),
  }));
  const headings = ["Buffer", ...(hasGraph ? ["Holds"] : []), "Alive", "Size", "Share"];
  fillTable(element("alive"), headings, headings.length - 3, rows, alive.length - rows.length);

  element("groups").hidden = !hasGraph;
  if (!hasGraph) return;
  const depth = Math.max(1, element("depth").valueAsNumber || 1);
  // A number belongs to the name before it, so `layer.3` is one level.
  const moduleToDepth = (i) => moduleOf(i).split(/(?=\/|\.\D)/).slice(0, depth).join("");
  for (const [table, heading, keyOf] of [["ops", "Producer", opOf], ["modules", "Module", moduleToDepth]]) {
    const [now, overall] = [new Map(sumBy(alive, keyOf)), sumBy(everyBlock, keyOf)];
    overall.sort((a, b) => (now.get(b[0]) ?? 0) - (now.get(a[0]) ?? 0));
    const groups = overall.slice(0, MAX_GROUPS).map(([key, bytes]) => ({
      cells: [key, now.has(key) ? formatBytes(now.get(key)) : "", now.has(key) ? share(now.get(key)) : "", formatBytes(bytes)],
      colour: table === "ops" ? opColours.get(key) : undefined,
    }));
    fillTable(element(table), [heading, "Alive now", "Share", "All steps"], 1, groups, overall.length - groups.length);
  }
}
