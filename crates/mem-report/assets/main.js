// Mouse, keys and search.

const chart = element("chart");
let isDrawPending = false;
let drag = null;
let nextMatch = 0;
let searchTexts = null;

function requestDraw() {
  if (isDrawPending) return;
  isDrawPending = true;
  requestAnimationFrame(() => {
    isDrawPending = false;
    drawChart();
  });
}

function setRange(axis, from, span) {
  const end = fullRanges()[axis][1];
  const length = Math.min(end, Math.max(span, 2));
  const start = Math.min(Math.max(0, from), end - length);
  view[axis] = [start, start + length];
  requestDraw();
}

function zoom(axis, around, factor) {
  const [from, to] = view[axis];
  if ((to - from) * factor >= 2) setRange(axis, around - (around - from) * factor, (to - from) * factor);
}

function pickInstant(time) {
  view.instant = Math.min(Math.max(0, Math.floor(time)), endTime - 1);
  showInstant(showBlock);
  drawOverlay();
}

function showBlock(i) {
  const [length, bytes] = [blocks.upper[i] - blocks.lower[i], blocks.bytes[i]];
  setRange("time", blocks.lower[i] - 2 * length - 4, 5 * length + 8);
  setRange("address", blocks.offset[i] - 6 * bytes, 13 * bytes);
  view.marked = i;
  if (view.instant < blocks.lower[i] || view.instant >= blocks.upper[i]) pickInstant(blocks.lower[i]);
  element("plot").scrollIntoView({ block: "nearest" });
}

function showAll() {
  Object.assign(view, fullRanges());
  requestDraw();
}

const pointOf = (event) => [event.offsetX - MARGIN.left, event.offsetY - MARGIN.top];

function hover(event) {
  const tip = element("tip");
  view.marked = blockAt(...pointOf(event));
  tip.hidden = view.marked < 0;
  if (!tip.hidden) {
    tip.textContent = describeBlock(view.marked);
    tip.style.left = `${Math.max(0, Math.min(event.offsetX + 14, chart.clientWidth - tip.offsetWidth - 4))}px`;
    tip.style.top = `${event.offsetY + 16}px`;
  }
  drawOverlay();
}

chart.addEventListener("wheel", (event) => {
  event.preventDefault();
  const [x, y] = pointOf(event);
  const factor = Math.exp(Math.max(-0.4, Math.min(0.4, (event.deltaY || event.deltaX) * (event.deltaMode ? 0.1 : 0.003))));
  if (event.shiftKey || x < 0) zoom("address", addressAt(y), factor);
  else zoom("time", timeAt(x), factor);
}, { passive: false });

chart.addEventListener("pointerdown", (event) => {
  drag = { from: [event.clientX, event.clientY], time: view.time, address: view.address, hasMoved: false };
  if (event.isTrusted) chart.setPointerCapture(event.pointerId);
});

chart.addEventListener("pointermove", (event) => {
  if (!drag) return hover(event);
  const [dx, dy] = [event.clientX - drag.from[0], event.clientY - drag.from[1]];
  drag.hasMoved ||= Math.hypot(dx, dy) > 4;
  if (!drag.hasMoved) return;
  for (const [axis, shift] of [["time", -dx / frame.width], ["address", dy / frame.height]]) {
    const span = drag[axis][1] - drag[axis][0];
    setRange(axis, drag[axis][0] + shift * span, span);
  }
});

chart.addEventListener("pointerup", (event) => {
  if (drag && !drag.hasMoved) pickInstant(timeAt(pointOf(event)[0]));
  drag = null;
});

chart.addEventListener("pointerleave", () => (element("tip").hidden = true));
chart.addEventListener("dblclick", showAll);

chart.addEventListener("keydown", (event) => {
  const actions = {
    ArrowLeft: () => pickInstant(curve.times.findLast((time) => time < view.instant) ?? 0),
    ArrowRight: () => pickInstant(curve.times.find((time) => time > view.instant) ?? endTime),
    "+": () => zoom("time", view.instant, 0.5),
    "-": () => zoom("time", view.instant, 2),
  };
  if (!Object.hasOwn(actions, event.key)) return;
  event.preventDefault();
  actions[event.key]();
});

element("search").addEventListener("input", (event) => {
  const query = event.target.value.trim().toLowerCase();
  searchTexts ??= everyBlock.map((i) => `${blocks.name[i]}\n${blocks.detail[i]}`.toLowerCase());
  view.matches = query ? everyBlock.filter((i) => searchTexts[i].includes(query)) : null;
  const found = view.matches?.length;
  element("matches").textContent = query ? `${formatCount(found)} found${found ? "; Enter goes to the next" : ""}` : "";
  nextMatch = 0;
  requestDraw();
});

element("search").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && view.matches?.length) showBlock(view.matches[nextMatch++ % view.matches.length]);
});

element("reset").addEventListener("click", showAll);
element("depth").addEventListener("input", () => showInstant(showBlock));
element("fullest").addEventListener("click", () => {
  const span = view.time[1] - view.time[0];
  setRange("time", curve.fullestTime - span / 2, span);
  pickInstant(curve.fullestTime);
});
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", requestDraw);
addEventListener("resize", () => {
  resize();
  requestDraw();
});

showFacts();
Object.assign(view, fullRanges());
showInstant(showBlock);
resize();
drawChart();
