// The failures, the verdict, the figures and the caveats. Names are only ever set as text.

const SHORT_STACK = 6;

function append(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

// A value that starts with a size shows that large, and the rest below it. Its exact bytes are left to the tooltip.
function showFigures(list, figures) {
  for (const [label, value] of figures) {
    const [, large, rest] = /^([\d.,]+ (?:\w?i?B|bytes)\b|[^:;]*)(?: \([\d,]+ bytes\))?[,:; ]*(.*)$/s.exec(value);
    const figure = Object.assign(append(list, "div"), { title: value });
    append(figure, "dt", label);
    append(append(figure, "dd", large), "small", rest);
  }
}

function showFailures(goToFailure) {
  for (const [rank, [time, { headline, figures, cause, stack }]] of report.failures.entries()) {
    const banner = append(element(rank === 0 ? "failures" : "further-failures"), "div", "", "banner");
    append(banner, "strong", headline);
    append(banner, "button", "Go there").onclick = () => goToFailure(time);
    showFigures(append(banner, "dl"), figures);
    append(banner, "p", cause);
    if (stack.length === 0) continue;
    const details = Object.assign(append(banner, "details"), { open: stack.length <= SHORT_STACK });
    append(details, "summary", "The request's stack");
    append(details, "pre", stack.join("\n"));
  }
}

function showVerdict() {
  if (!report.verdict) return;
  const { fits, text, unsettled } = report.verdict;
  const banner = Object.assign(element("verdict"), { hidden: false });
  banner.classList.add(fits === null ? "unknown" : fits ? "yes" : "no");
  append(banner, "strong", text);
  if (unsettled.length === 0) return;
  append(banner, "p", "What was not seen, and what would settle it:");
  const list = append(banner, "ul");
  for (const gap of unsettled) append(list, "li", gap);
}

function showSettings() {
  for (const [label, value] of report.settings) {
    const line = append(element("settings"), "p");
    append(line, "strong", `${label}: `);
    line.append(value);
  }
}

function showFacts() {
  const total = report.weights === null ? null : topBytes + report.weights;
  const ofPlan = [
    ["Peak", topBytes],
    ["Lower bound", report.lower_bound],
    ["Most alive (the curve)", curve.maxLoad],
    ["Weights (not drawn)", report.weights],
    ["Total", total],
  ];
  const shown = (sizes) => sizes.filter(([, bytes]) => bytes !== null).map(([label, bytes]) => [label, formatBytes(bytes)]);
  const facts = report.facts.length > 0 ? report.facts : shown(ofPlan);
  showFigures(element("facts"), [...facts, ...shown([["Usable capacity", report.capacity]]), ["Buffers", formatCount(blockCount)]]);
}

// Every line is named here, so that no label covers the picture.
function showLegend() {
  const entries = [
    ["live", "--text"],
    ...report.reserved.map(({ label }, rank) => [label, reservedColour(rank)]),
    ...levels.map(({ bytes, label, colour }) => [`${label} ${formatBytes(bytes)}${isInSight(bytes) ? "" : ", above the picture"}`, colour, "dashed"]),
    drawnBlocks.some(isRefused) && ["refused, so never held", "--capacity", "hatched"],
    repeatedSteps.size > 0 && ["made again by a repeat; the strip below the picture marks those steps", "--faint", "hatched"],
    report.stores.length > 0 && ["copies to the host, in the strip", "--reserved-0"],
    loadingSteps.size > 0 && ["loaded from the host; the strip marks where each copy starts", "--cursor", "barred"],
  ];
  for (const [label, colour, look] of entries.filter(Boolean)) {
    const entry = append(element("legend"), "span");
    append(entry, "i", "", look).style.color = `var(${colour})`;
    entry.append(label);
  }
}

function showHeader(goToFailure) {
  document.title = `${report.title} - npumem`;
  element("title").textContent = report.title;
  showFailures(goToFailure);
  showVerdict();
  showSettings();
  showFacts();
  element("text").hidden = !report.text;
  element("text").querySelector("pre").textContent = report.text;
  for (const note of report.notes) append(element("notes"), "li", note);
  showLegend();
  showTradeOff();
}
