// Mouse, touch and keys.

const chart = element("chart");
const DRAG_PIXELS = 4;
// A large step is this share of the times in sight.
const LARGE_STEP = 0.1;
let drag = null;

function pointOf(event) {
  const box = chart.getBoundingClientRect();
  return [event.clientX - box.left - MARGIN.left, event.clientY - box.top - MARGIN.top];
}

function hover(event) {
  const tip = element("tip");
  const [x, y] = pointOf(event);
  view.hovered = blockAt(x, y);
  tip.hidden = view.hovered < 0;
  if (!tip.hidden) {
    tip.textContent = describeBlock(view.hovered);
    tip.style.left = `${Math.max(0, Math.min(x + MARGIN.left + 14, chart.clientWidth - tip.offsetWidth - 4))}px`;
    tip.style.top = `${y + MARGIN.top + 16}px`;
  }
  drawOverlay();
}

function pickPoint(x, y) {
  const i = blockAt(x, y);
  const time = timeAt(x);
  Object.assign(view, { selected: i, guest: null });
  // A block is at least one pixel wide, so the time under the pointer may lie just outside it.
  pickInstant(i < 0 ? time : Math.min(Math.max(time, blocks.lower[i]), blocks.upper[i] - 1));
}

// The plain wheel scrolls the page. A pinch on a touchpad comes with Ctrl.
chart.addEventListener("wheel", (event) => {
  if (!event.ctrlKey && !event.metaKey) return;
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
  if (!drag) return event.pointerType === "touch" || hover(event);
  const dx = event.clientX - drag.from[0];
  const dy = event.clientY - drag.from[1];
  drag.hasMoved ||= Math.hypot(dx, dy) > DRAG_PIXELS;
  if (!drag.hasMoved) return;
  for (const [axis, shift] of [["time", -dx / frame.width], ["address", dy / frame.height]]) {
    const span = drag[axis][1] - drag[axis][0];
    setRange(axis, drag[axis][0] + shift * span, span);
  }
});

chart.addEventListener("pointerup", (event) => {
  if (drag && !drag.hasMoved) pickPoint(...pointOf(event));
  drag = null;
});

chart.addEventListener("pointercancel", () => (drag = null));
chart.addEventListener("dblclick", showAll);
chart.addEventListener("pointerleave", () => {
  element("tip").hidden = true;
  view.hovered = -1;
  drawOverlay();
});

function onKeys(target, actions) {
  target.addEventListener("keydown", (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    element("tip").hidden = true;
    actions[event.key](event);
  });
}

const zoomTime = (factor) => () => zoom("time", view.instant + 0.5, factor);

const leap = (direction) => pickInstant(view.instant + direction * Math.ceil(LARGE_STEP * (view.time[1] - view.time[0])));
const previousTime = () => (hasGraph ? view.instant - 1 : (curve.times.findLast((time) => time < view.instant) ?? 0));
const nextTime = () => (hasGraph ? view.instant + 1 : (curve.times.find((time) => time > view.instant) ?? endTime));

onKeys(document, { Escape: clearChoice });
onKeys(chart, {
  ArrowLeft: (event) => (event.shiftKey ? leap(-1) : pickInstant(previousTime())),
  ArrowRight: (event) => (event.shiftKey ? leap(1) : pickInstant(nextTime())),
  PageUp: () => leap(-1),
  PageDown: () => leap(1),
  Home: () => pickInstant(0),
  End: () => pickInstant(endTime),
  "+": zoomTime(0.5),
  "-": zoomTime(2),
});

for (const table of ["alive", "owners"]) {
  const focusRow = (neighbour) => (event) => event.target.closest("tr")[neighbour]?.querySelector("button, summary")?.focus();
  onKeys(element(table), { ArrowDown: focusRow("nextElementSibling"), ArrowUp: focusRow("previousElementSibling") });
}

onKeys(element("search"), { Enter: showNextResult });
element("search").addEventListener("input", (event) => search(event.target.value));
element("reset").addEventListener("click", showAll);
element("closer").addEventListener("click", zoomTime(0.5));
element("further").addEventListener("click", zoomTime(2));
element("depth").addEventListener("input", showInstant);
element("fullest").addEventListener("click", () => goToInstant(curve.fullestTime));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", requestDraw);
addEventListener("resize", requestDraw);

showHeader(goToFailure);
showFixedTables();
Object.assign(view, fullRanges());
showInstant();
drawChart();
