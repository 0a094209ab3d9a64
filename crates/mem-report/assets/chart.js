// Address against time. Blocks are painted straight into pixels, so a frame's cost hardly depends on their number.

const MARGIN = { left: 78, right: 8, top: 8, bottom: 24 };
const view = { time: [0, 1], address: [0, 1], instant: curve.fullestTime, matches: null, marked: -1 };
const frame = { width: 1, height: 1, scale: 1, image: null, owners: null };

const themeColour = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();
const toX = (time) => ((time - view.time[0]) / (view.time[1] - view.time[0])) * frame.width;
const toY = (address) => ((view.address[1] - address) / (view.address[1] - view.address[0])) * frame.height;
const timeAt = (x) => view.time[0] + (x / frame.width) * (view.time[1] - view.time[0]);
const addressAt = (y) => view.address[1] - (y / frame.height) * (view.address[1] - view.address[0]);

// A capacity far above the peak would squash the picture, so it is then only named at the top.
const fullRanges = () => ({
  time: [0, endTime],
  address: [0, 1.05 * Math.max(1, peakBytes, roomBytes !== null && roomBytes < 2 * peakBytes ? roomBytes : 0)],
});

function resize() {
  const plot = element("plot");
  frame.scale = window.devicePixelRatio || 1;
  frame.width = Math.max(1, plot.clientWidth - MARGIN.left - MARGIN.right);
  frame.height = Math.max(1, plot.clientHeight - MARGIN.top - MARGIN.bottom);
  for (const canvas of [element("chart"), element("overlay")]) {
    canvas.width = plot.clientWidth * frame.scale;
    canvas.height = plot.clientHeight * frame.scale;
  }
  frame.image = new ImageData(Math.ceil(frame.width * frame.scale), Math.ceil(frame.height * frame.scale));
  frame.owners = new Int32Array(frame.image.width * frame.image.height);
}

function blockAt(x, y) {
  if (x < 0 || y < 0 || x >= frame.width || y >= frame.height) return -1;
  return frame.owners[Math.floor(y * frame.scale) * frame.image.width + Math.floor(x * frame.scale)];
}

function paintBlocks() {
  const { width, height } = frame.image;
  const pixels = new Uint32Array(frame.image.data.buffer).fill(0);
  const owners = frame.owners.fill(-1);
  const [xScale, yScale] = [width / (view.time[1] - view.time[0]), height / (view.address[1] - view.address[0])];
  const paint = (i, alpha, least) => {
    const left = Math.floor((blocks.lower[i] - view.time[0]) * xScale);
    const right = Math.max(left + least, Math.floor((blocks.upper[i] - view.time[0]) * xScale));
    const top = Math.floor((view.address[1] - blocks.offset[i] - blocks.bytes[i]) * yScale);
    const bottom = Math.max(top + least, Math.floor((view.address[1] - blocks.offset[i]) * yScale));
    // Blocks that are large enough leave a seam to their neighbours.
    const [from, to] = [Math.max(0, left), Math.min(width, right - (right - left > 3))];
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
  pen.font = "11px system-ui, sans-serif";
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
  const addressStep = 2 ** Math.max(0, Math.ceil(Math.log2((view.address[1] - view.address[0]) / 10)));
  const digits = Math.min(6, Math.max(2, Math.ceil(Math.log10(view.address[1] / addressStep))));
  for (const address of ticks(view.address, addressStep)) pen.fillText(formatBytes(address, digits), -6, toY(address));
  const rough = Math.max(1, ((view.time[1] - view.time[0]) * 120) / frame.width);
  const timeStep = [1, 2, 5, 10].map((digit) => digit * 10 ** Math.floor(Math.log10(rough))).find((step) => step >= rough);
  pen.textAlign = "center";
  for (const time of ticks(view.time, timeStep)) {
    const label = formatTime(time);
    pen.fillText(label, Math.min(toX(time), frame.width - pen.measureText(label).width / 2), frame.height + 13);
  }
}

// Each pixel column shows its highest load, so a short peak is never lost.
function drawCurve(pen) {
  const highest = new Float64Array(Math.ceil(frame.width));
  for (let at = 0; at + 1 < curve.times.length; at++) {
    const from = Math.floor(toX(curve.times[at]));
    const to = Math.min(highest.length, Math.max(from + 1, Math.floor(toX(curve.times[at + 1]))));
    for (let x = Math.max(0, from); x < to; x++) highest[x] = Math.max(highest[x], curve.loads[at]);
  }
  pen.beginPath();
  highest.forEach((load, x) => [x, x + 1].forEach((edge) => pen.lineTo(edge, toY(load))));
  pen.strokeStyle = themeColour("--text");
  pen.stroke();
}

function drawLevels(pen) {
  const capacityLabel = report.weights ? "capacity less weights" : "capacity";
  const levels = [[report.lower_bound, "lower bound", "--bound", "left"], [roomBytes, capacityLabel, "--capacity", "right"]];
  pen.setLineDash([6, 4]);
  for (const [bytes, label, colour, side] of levels.filter(([bytes]) => bytes !== null && bytes >= 0)) {
    pen.strokeStyle = pen.fillStyle = themeColour(colour);
    pen.beginPath();
    pen.moveTo(0, toY(bytes));
    pen.lineTo(frame.width, toY(bytes));
    pen.stroke();
    pen.textAlign = side;
    pen.fillText(`${label} ${formatBytes(bytes)}`, side === "left" ? 6 : frame.width - 6, toY(bytes) - 8);
  }
}

function drawChart() {
  const pen = begin(element("chart"));
  paintBlocks();
  pen.putImageData(frame.image, MARGIN.left * frame.scale, MARGIN.top * frame.scale);
  pen.globalCompositeOperation = "destination-over";
  pen.fillStyle = themeColour("--panel");
  pen.fillRect(0, 0, frame.width, frame.height);
  pen.globalCompositeOperation = "source-over";
  drawAxes(pen);
  clipped(pen, () => [drawCurve, drawLevels].forEach((draw) => draw(pen)));
  drawOverlay();
}

function drawOverlay() {
  const pen = begin(element("overlay"));
  clipped(pen, () => {
    pen.fillStyle = themeColour("--cursor");
    pen.fillRect(toX(view.instant + 0.5) - 1, 0, 2, frame.height);
    const i = view.marked;
    if (i < 0) return;
    const [left, top] = [toX(blocks.lower[i]), toY(blocks.offset[i] + blocks.bytes[i])];
    pen.strokeStyle = themeColour("--text");
    pen.lineWidth = 2;
    pen.strokeRect(left, top, toX(blocks.upper[i]) - left, toY(blocks.offset[i]) - top);
  });
}
