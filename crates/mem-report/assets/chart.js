// Address against time. Blocks are painted straight into pixels, so a frame's cost hardly depends on their number.

// The left margin follows the width of the labels.
const MARGIN = { left: 78, right: 8, top: 8, bottom: 38 };
const FONT = "11px system-ui, sans-serif";
const AXIS_TITLE_WIDTH = 22;
const view = {
  time: [0, 1],
  address: [0, 1],
  instant: failureTimes.length > 0 ? Math.min(...failureTimes) : curve.fullestTime,
  matches: null,
  hovered: -1,
  selected: -1,
};
const frame = { width: 1, height: 1, scale: 1, image: null, owners: null };

const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const toX = (time) => ((time - view.time[0]) / (view.time[1] - view.time[0])) * frame.width;
const toY = (address) => ((view.address[1] - address) / (view.address[1] - view.address[0])) * frame.height;
const timeAt = (x) => view.time[0] + (x / frame.width) * (view.time[1] - view.time[0]);
const addressAt = (y) => view.address[1] - (y / frame.height) * (view.address[1] - view.address[0]);

// A capacity far above the peak would squash the picture, so it is then only named at the top.
const highestBytes = report.reserved.flatMap((held) => held.bytes).reduce((a, b) => Math.max(a, b), Math.max(1, topBytes));
const fullRanges = () => ({
  // The margin keeps a peak at the very end in sight.
  time: [0, 1.01 * endTime],
  address: [0, 1.08 * Math.max(highestBytes, roomBytes !== null && roomBytes < 2 * highestBytes ? roomBytes : 0)],
});

// Close in, a rounded size could not tell two ticks apart, so they are labelled in bytes.
function addressTicks() {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2((view.address[1] - view.address[0]) / 10)));
  const isClose = view.address[1] / step > 64;
  return ticks(view.address, step).map((address) => [address, isClose ? `${formatCount(address)} B` : formatBytes(address, 3)]);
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
    for (let row = Math.max(0, top); row < last; row++) {
      for (let at = row * width + from, end = row * width + to; at < end; at++) {
        pixels[at] = pixel;
        owners[at] = i;
      }
    }
  };
  for (let i = 0; i < blockCount; i++) paint(i, view.matches ? 45 : 255, 1);
  for (const i of view.matches ?? []) paint(i, 255, view.matches.length < 1000 ? 3 : 1);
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
    pen.fillText(label, Math.min(toX(time), frame.width - pen.measureText(label).width / 2), frame.height + 12);
  }
  pen.fillText(hasGraph ? "Step, in the plan's order of kernels" : hasOwners ? "Time, in events of the recording" : "Time", frame.width / 2, frame.height + 29);
  pen.save();
  pen.rotate(-Math.PI / 2);
  pen.fillText("Offset of blocks, bytes of curves", -frame.height / 2, 8 - MARGIN.left);
  pen.restore();
}

// Each pixel column shows its highest value, so a short peak is never lost.
function drawCurve(pen, times, values, colour) {
  const highest = new Float64Array(Math.ceil(frame.width));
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

// On a ground of its own, so that it can be read over blocks. `x` is its left end, or its right if negative.
function drawLabel(pen, text, x, y, colour) {
  const width = pen.measureText(text).width + 8;
  const left = x < 0 ? frame.width + x - width : Math.min(x, frame.width - width);
  pen.fillStyle = themeColour("--page");
  pen.fillRect(left, y - 8, width, 16);
  pen.fillStyle = themeColour(colour);
  pen.textAlign = "left";
  pen.fillText(text, left + 4, y);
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
  const capacityLabel = report.weights ? "capacity less weights" : "capacity";
  // The labels keep to different sides of their lines, as the lines are often close.
  const levels = [[report.lower_bound, "lower bound", "--bound", 4, 11], [roomBytes, capacityLabel, "--capacity", -4, -11]];
  const shown = levels.filter(([bytes]) => bytes !== null && bytes >= view.address[0] && bytes <= view.address[1]);
  for (const time of failureTimes) drawDashes(pen, [toX(time + 0.5), 0], [toX(time + 0.5), frame.height], "--capacity");
  for (const [bytes, , colour] of shown) drawDashes(pen, [0, toY(bytes)], [frame.width, toY(bytes)], colour);
  for (const [bytes, label, colour, x, rise] of shown) {
    drawLabel(pen, `${label} ${formatBytes(bytes)}`, x, Math.min(frame.height - 8, Math.max(8, toY(bytes) + rise)), colour);
  }
  for (const time of failureTimes.filter((time) => time >= view.time[0] && time < view.time[1])) {
    drawLabel(pen, "out of memory", toX(time + 0.5) + 3, frame.height - 12, "--capacity");
  }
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
    report.reserved.forEach((held, rank) => drawCurve(pen, held.times, held.bytes, reservedColour(rank)));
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
    for (const i of [view.hovered, view.selected].filter((i) => i >= 0)) {
      const left = toX(blocks.lower[i]);
      const top = toY(blocks.offset[i] + blocks.bytes[i]);
      pen.strokeRect(left, top, toX(blocks.upper[i]) - left, toY(blocks.offset[i]) - top);
    }
    // Last, so that nothing crosses their labels.
    drawLevels(pen);
  });
}
