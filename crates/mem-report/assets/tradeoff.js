// The curve of extra time against budget, with its lower bound and the capacity.

function showTradeOff() {
  const points = report.trade_off;
  if (points.length < 2) return;
  element("trade-off").hidden = false;
  const picture = element("trade-off").querySelector("svg");
  const draw = (tag, colour, attributes, text = "") => {
    const shape = picture.appendChild(document.createElementNS(picture.namespaceURI, tag));
    for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
    shape.style.color = `var(${colour})`;
    shape.textContent = text;
  };

  const box = { left: 48, right: 440, top: 24, bottom: 196 };
  const budgets = [...points.map(([bytes]) => bytes), report.capacity ?? points[0][0]];
  const least = Math.min(...budgets);
  const range = Math.max(...budgets) - least;
  const slowest = Math.max(...points.map(([, percent]) => percent)) || 1;
  const x = (bytes) => box.left + ((box.right - box.left) * (bytes - least)) / range;
  const y = (percent) => box.bottom - ((box.bottom - box.top) * percent) / slowest;

  for (const share of [0, 0.5, 1]) {
    const level = y(share * slowest);
    const bytes = least + share * range;
    draw("polyline", "--rule", { points: [box.left, level, box.right, level] });
    draw("text", "--faint", { x: box.left - 6, y: level + 4, "text-anchor": "end" }, `${(share * slowest).toFixed(1)}%`);
    draw("text", "--faint", { x: x(bytes), y: box.bottom + 18, "text-anchor": "middle" }, formatBytes(Math.round(bytes)));
  }
  if (report.capacity !== null) {
    draw("polyline", "--capacity", { points: [x(report.capacity), box.top, x(report.capacity), box.bottom] });
  }
  draw("polyline", "--bound", { points: points.map(([bytes, , bound]) => [x(bytes), y(bound)]), "stroke-dasharray": 4 });
  draw("polyline", "--cursor", { points: points.map(([bytes, percent]) => [x(bytes), y(percent)]) });
  for (const [bytes, percent] of points) draw("circle", "--cursor", { cx: x(bytes), cy: y(percent), r: 3 });
  [["found", "--cursor"], ["lower bound", "--bound"], ["capacity", "--capacity"]].forEach(([label, colour], at) =>
    draw("text", colour, { x: box.left + 80 * at, y: 12 }, label),
  );
}
