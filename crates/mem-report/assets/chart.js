// Address against time. Blocks are painted straight into pixels, so a frame's cost hardly depends on their number.

// The left margin follows the width of the labels.
const MARGIN = { left: 78, right: 8, top: failureTimes.length > 0 ? 20 : 8, bottom: 42 };
const FONT = "11px system-ui, sans-serif";
const FAILURE_LABEL = "out of memory";
const HATCH_PIXELS = 6;
const AXIS_TITLE_WIDTH = 22;
const view = {
  time: [0, 1],
  address: [0, 1],
  instant: failureTimes[0] ?? curve.fullestTime,
  matches: null,
  hovered: -1,
  selected: -1,
  // One of the chosen buffer's other tensors.
  guest: null,
};
const frame = { width: 1, height: 1, scale: 1, image: null, owners: null };

const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const toX = (time) => ((time - view.time[0]) / (view.time[1] - view.time[0])) * frame.width;
const toY = (address) => ((view.address[1] - address) / (view.address[1] - view.address[0])) * frame.height;
const timeAt = (x) => view.time[0] + (x / frame.width) * (view.time[1] - view.time[0]);
const addressAt = (y) => view.address[1] - (y / frame.height) * (view.address[1] - view.address[0]);

// A capacity far above the peak would squash the picture, so it is then only named at the top.
const highestBytes = report.reserved.flatMap((held) => held.bytes).reduce((a, b) => Math.max(a, b), Math.max(1, topBytes, curve.maxLoad));
const fullRanges = () => ({
  // The margin keeps a peak at the very end in sight.
  time: [0, 1.01 * endTime],
  address: [0, 1.08 * Math.max(highestBytes, roomBytes !== null && roomBytes < 2 * highestBytes ? roomBytes : 0)],
});

const isInSight = (bytes) => bytes <= fullRanges().address[1];
const levels = [
  { bytes: report.lower_bound, label: "lower bound", colour: "--bound" },
  { bytes: roomBytes, label: report.weights ? "capacity less weights" : "capacity", colour: "--capacity" },
].filter(({ bytes }) => bytes !== null && bytes >= 0);

// Close in, a rounded size could not tell two ticks apart, so they are labelled in bytes.
function addressTicks() {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2((view.address[1] - view.address[0]) / 10)));
  const isClose = view.address[1] / step > 64;
  return ticks(view.address, step).map((address) => [address, isClose ? `${formatCount(address)} B` : formatBytes(address, FINE)]);
}

function layOut() {
  const plot = element("plot");
  const pen = Object.assign(element("chart").getContext("2d"), { font: FONT });
  const labelWidth = Math.max(0, ...addressTicks().map(([, label]) => pen.measureText(label).width));
  MARGIN.left = AXIS_TITLE_WIDTH + Math.ceil(labelWidth) + 6;
  const scale = window.devicePixelRatio || 1;
  const width = Math.max(1, plot.clientWidth - MARGIN.left - MARGIN.right);
  const height = Math.max(1, plot.clientHeight - MARGIN.top - MARGIN.bottom);
  if (frame.image && scale === frame.scale && width === frame.width && height === frame.height) return;
  for (const canvas of [element("chart"), element("overlay")]) {
    canvas.width = plot.clientWidth * scale;
    canvas.height = plot.clientHeight * scale;
  }
  const image = new ImageData(Math.ceil(width * scale), Math.ceil(height * scale));
  Object.assign(frame, { scale, width, height, image, owners: new Int32Array(image.width * image.height) });
}

function blockAt(x, y) {
  if (x < 0 || y < 0 || x >= frame.width || y >= frame.height) return -1;
  return frame.owners[Math.floor(y * frame.scale) * frame.image.width + Math.floor(x * frame.scale)];
}

function paintBlocks() {
  const { width, height } = frame.image;
  const pixels = new Uint32Array(frame.image.data.buffer).fill(0);
  const owners = frame.owners.fill(-1);
  const xScale = width / (view.time[1] - view.time[0]);
  const yScale = height / (view.address[1] - view.address[0]);
  const period = Math.round(HATCH_PIXELS * frame.scale);
  const paint = (i, alpha, least) => {
    const left = Math.floor((blocks.lower[i] - view.time[0]) * xScale);
    const right = Math.max(left + least, Math.floor((blocks.upper[i] - view.time[0]) * xScale));
    const top = Math.floor((view.address[1] - blocks.offset[i] - blocks.bytes[i]) * yScale);
    const bottom = Math.max(top + least, Math.floor((view.address[1] - blocks.offset[i]) * yScale));
    // Blocks that are large enough leave a seam to their neighbours.
    const from = Math.max(0, left);
    const to = Math.min(width, right - (right - left > 3));
    const last = from < to ? Math.min(height, bottom - (bottom - top > 3)) : 0;
    const rgb = colours[i];
    const pixel = (alpha << 24) | ((rgb & 0xff) << 16) | (rgb & 0xff00) | (rgb >> 16);
    const isHatched = isRepeat(i) || isRefused(i) || isLoaded(i);
    const slant = isLoaded(i) ? 0 : 1;
    const stripe = (pixel & 0xffffff) | ((alpha >> 2) << 24);
    for (let row = Math.max(0, top); row < last; row++) {
      for (let x = from, at = row * width + from; x < to; x++, at++) {
        pixels[at] = isHatched && (x + slant * row) % period < period / 3 ? stripe : pixel;
        owners[at] = i;
      }
    }
  };
  for (const i of drawnBlocks) paint(i, view.matches ? 45 : 255, 1);
  for (const i of view.matches ?? []) if (blocks.offset[i] !== null) paint(i, 255, view.matches.length < 1000 ? 3 : 1);
}

function begin(canvas) {
  const pen = canvas.getContext("2d");
  pen.setTransform(frame.scale, 0, 0, frame.scale, MARGIN.left * frame.scale, MARGIN.top * frame.scale);
  pen.clearRect(-MARGIN.left, -MARGIN.top, canvas.width, canvas.height);
  pen.font = FONT;
  return pen;
}

function clipped(pen, draw) {
  pen.save();
  pen.beginPath();
  pen.rect(0, 0, frame.width, frame.height);
  pen.clip();
  draw();
  pen.restore();
}

function ticks([from, to], step) {
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.max(0, Math.floor(to / step) - first + 1) }, (_, at) => (first + at) * step);
}

// In the margin above the picture. Where two would meet, the first stays.
function drawFailureLabels(pen, times) {
  const half = pen.measureText(FAILURE_LABEL).width / 2;
  const middles = times.map((time) => Math.min(Math.max(half, toX(time + 0.5)), frame.width - half));
  pen.save();
  pen.fillStyle = themeColour("--capacity");
  middles.forEach((x, at) => {
    if (middles.slice(0, at).every((other) => Math.abs(x - other) > 2 * half + 8)) pen.fillText(FAILURE_LABEL, x, -MARGIN.top / 2);
  });
  pen.restore();
}

function drawAxes(pen) {
  pen.fillStyle = themeColour("--faint");
  pen.textAlign = "right";
  pen.textBaseline = "middle";
  for (const [address, label] of addressTicks()) pen.fillText(label, -6, toY(address));
  const rough = Math.max(1, ((view.time[1] - view.time[0]) * 120) / frame.width);
  const timeStep = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  pen.textAlign = "center";
  for (const time of ticks(view.time, timeStep)) {
    const label = formatTime(time);
    pen.fillText(label, Math.min(toX(time), frame.width - pen.measureText(label).width / 2), frame.height + 15);
  }
  pen.fillText(hasGraph ? "Step, in the plan's order of kernels" : hasOwners ? "Time, in events of the recording" : "Time", frame.width / 2, frame.height + 33);
  const isVisible = (time) => time + 1 > view.time[0] && time < view.time[1];
  pen.save();
  for (const [steps, colour] of [[report.repeats, "--faint"], [report.stores, "--reserved-0"], [report.loads, "--cursor"]]) {
    pen.fillStyle = themeColour(colour);
    for (const step of steps.filter(isVisible)) {
      const left = Math.max(0, toX(step));
      pen.fillRect(left, frame.height + 2, Math.max(1, Math.min(frame.width, toX(step + 1)) - left), 4);
    }
  }
  pen.restore();
  drawFailureLabels(pen, failureTimes.filter(isVisible));
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText("Offset of blocks, bytes of curves", -frame.height / 2, 8 - MARGIN.left);
  pen.restore();
}

// Each pixel column shows its highest value, so a short peak is never lost.
function drawCurve(pen, times, values, colour, end) {
  const highest = new Float64Array(Math.max(0, Math.ceil(Math.min(frame.width, toX(end ?? Infinity)))));
  for (let at = 0; at < times.length; at++) {
    const from = Math.floor(toX(times[at]));
    const to = Math.min(highest.length, Math.max(from + 1, Math.ceil(toX(times[at + 1] ?? 2 * endTime))));
    for (let x = Math.max(0, from); x < to; x++) highest[x] = Math.max(highest[x], values[at]);
  }
  pen.beginPath();
  highest.forEach((value, x) => [x, x + 1].forEach((edge) => pen.lineTo(edge, toY(value))));
  pen.strokeStyle = themeColour(colour);
  pen.lineWidth = 1.5;
  pen.stroke();
}

function drawDashes(pen, from, to, colour) {
  pen.setLineDash([6, 4]);
  pen.strokeStyle = themeColour(colour);
  pen.beginPath();
  pen.moveTo(...from);
  pen.lineTo(...to);
  pen.stroke();
}

function drawLevels(pen) {
  for (const time of failureTimes) drawDashes(pen, [toX(time + 0.5), 0], [toX(time + 0.5), frame.height], "--capacity");
  for (const { bytes, colour } of levels) drawDashes(pen, [0, toY(bytes)], [frame.width, toY(bytes)], colour);
}

function drawChart() {
  layOut();
  const pen = begin(element("chart"));
  paintBlocks();
  pen.putImageData(frame.image, MARGIN.left * frame.scale, MARGIN.top * frame.scale);
  pen.globalCompositeOperation = "destination-over";
  pen.fillStyle = themeColour("--panel");
  pen.fillRect(0, 0, frame.width, frame.height);
  pen.globalCompositeOperation = "source-over";
  drawAxes(pen);
  clipped(pen, () => {
    report.reserved.forEach((held, rank) => drawCurve(pen, held.times, held.bytes, reservedColour(rank), held.end));
    drawCurve(pen, curve.times, curve.loads, "--text");
  });
  drawOverlay();
}

function drawOverlay() {
  const pen = begin(element("overlay"));
  clipped(pen, () => {
    pen.fillStyle = themeColour("--cursor");
    pen.globalAlpha = 0.7;
    pen.fillRect(toX(view.instant + 0.5) - 1, 0, 2, frame.height);
    pen.globalAlpha = 1;
    pen.strokeStyle = themeColour("--text");
    pen.lineWidth = 2;
    for (const i of [view.hovered, view.selected].filter((i) => i >= 0 && blocks.offset[i] !== null)) {
      const left = toX(blocks.lower[i]);
      const top = toY(blocks.offset[i] + blocks.bytes[i]);
      pen.strokeRect(left, top, toX(blocks.upper[i]) - left, toY(blocks.offset[i]) - top);
    }
    drawLevels(pen);
  });
}
