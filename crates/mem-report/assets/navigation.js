// Moves the view, the instant and the chosen buffer.

// The view of a failure has this share of the time, or so many times if that is more.
const FAILURE_ZOOM = 10;
const FAILURE_TIMES = 20;
let isDrawPending = false;

function requestDraw() {
  element("tip").hidden = true;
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

function showAll() {
  Object.assign(view, fullRanges());
  requestDraw();
}

// The view follows an instant that leaves it.
function pickInstant(time) {
  view.instant = Math.min(Math.max(0, Math.floor(time)), endTime - 1);
  const [from, to] = view.time;
  if (view.instant + 0.5 < from || view.instant + 0.5 > to) setRange("time", view.instant + 0.5 - (to - from) / 2, to - from);
  if (view.selected >= 0 && !isAlive(view.selected, view.instant)) view.selected = -1;
  showDetails();
  showInstant();
  drawOverlay();
}

function goToInstant(time) {
  showAll();
  view.selected = -1;
  pickInstant(time);
}

// Brings the picture into sight, close to the failure.
function goToFailure(time) {
  goToInstant(time);
  const span = Math.max(FAILURE_TIMES, endTime / FAILURE_ZOOM);
  setRange("time", time - 0.8 * span, span);
  element("chart").focus({ preventScroll: true });
  document.querySelector("nav").scrollIntoView();
}

function clearChoice() {
  element("search").value = "";
  search("");
  Object.assign(view, { selected: -1, hovered: -1 });
  pickInstant(view.instant);
}

// Zooms to a buffer, gives its details and marks its row. A row that had the focus keeps it.
function selectBlock(i, guest = null) {
  const hadFocus = element("alive").contains(document.activeElement);
  const length = blocks.upper[i] - blocks.lower[i];
  setRange("time", blocks.lower[i] - 2 * length - 4, 5 * length + 8);
  if (blocks.offset[i] === null) setRange("address", 0, Infinity);
  else setRange("address", blocks.offset[i] - 6 * blocks.bytes[i], 13 * blocks.bytes[i]);
  Object.assign(view, { selected: i, guest, hovered: -1 });
  pickInstant(isAlive(i, view.instant) ? view.instant : blocks.lower[i]);
  if (hadFocus) element("alive").querySelector(`[data-block="${i}"] button`)?.focus();
}
