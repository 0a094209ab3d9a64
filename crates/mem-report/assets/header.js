// The verdict, the failures, the figures and the caveats. Names are only ever set as text.

function append(parent, tag, text = "", className = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text, className }));
}

function showVerdict(goToInstant) {
  if (report.verdict) {
    Object.assign(element("verdict"), { textContent: report.verdict.text, hidden: false });
    element("verdict").classList.toggle("fits", report.verdict.fits === true);
  }
  for (const [time, text] of report.failures) {
    const banner = append(element("failures"), "p", text, "banner");
    if (time < endTime) append(banner, "button", "Go there").onclick = () => goToInstant(time);
  }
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
  const facts = [...shown(report.is_replay ? [] : ofPlan), ...report.facts, ...shown([["Capacity", report.capacity]])];
  for (const [label, value] of [...facts, ["Buffers", formatCount(blockCount)]]) {
    const fact = append(element("facts"), "div");
    append(fact, "dt", label);
    append(fact, "dd", value);
  }
}

function showLegend() {
  const lines = [["live", "--text"], ...report.reserved.map(({ label }, rank) => [label, reservedColour(rank)])];
  for (const [label, colour] of lines) {
    const entry = append(element("legend"), "span");
    append(entry, "i").style.color = `var(${colour})`;
    entry.append(label);
  }
}

function showHeader(goToInstant) {
  document.title = `${report.title} - npumem`;
  element("title").textContent = report.title;
  showVerdict(goToInstant);
  showFacts();
  for (const note of report.notes) append(element("notes"), "li", note);
  showLegend();
  showTradeOff();
}
