// Draws an image with its gaze. Positions are 0-1 of the image; a fixation is [x, y, start_s, duration_s].

const HEAT_CELLS = 96, HEAT_SIGMA = 3.2;
const HEAT_STOPS = [[0, "#5a1ec800"], [0.15, "#7a28c855"], [0.45, "#e6465a99"], [0.75, "#ff9628b4"], [1, "#fff078c8"]];
const PATH_FIXATIONS = 60; // more would hide the image
const TILT_RAD = 0.04;
const MASK_PX = 768;

const blank = (width, height) => new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });

const palette = (() => {
  const pen = blank(256, 1), gradient = pen.createLinearGradient(0, 0, 256, 0);
  for (const stop of HEAT_STOPS) gradient.addColorStop(...stop);
  pen.fillStyle = gradient;
  pen.fillRect(1, 0, 255, 1);
  return new Uint32Array(pen.getImageData(0, 0, 256, 1).data.buffer);
})();

function gridFor([width, height], cells) {
  return [width, height].map((side) => Math.ceil((cells * side) / Math.max(width, height)));
}

function heatmap(fixations, size) {
  const [across, down] = gridFor(size, HEAT_CELLS), dwell = new Float32Array(across * down), reach = 3 * HEAT_SIGMA;
  for (const [x, y, , duration] of fixations) {
    const column = x * across - 0.5, row = y * down - 0.5;
    for (let j = Math.max(0, Math.ceil(row - reach)); j < Math.min(down, row + reach); j++)
      for (let i = Math.max(0, Math.ceil(column - reach)); i < Math.min(across, column + reach); i++)
        dwell[j * across + i] += duration * Math.exp(-((i - column) ** 2 + (j - row) ** 2) / (2 * HEAT_SIGMA ** 2));
  }
  const peak = Math.max(1, ...dwell); // at least a second, so that a first glance does not glow
  const colours = Uint32Array.from(dwell, (seconds) => palette[Math.round((255 * seconds) / peak)]);
  const pen = blank(across, down);
  pen.putImageData(new ImageData(new Uint8ClampedArray(colours.buffer), across), 0, 0);
  return pen.canvas;
}

/** A black and white mask as a green border around a faint fill. */
function outline(bitmap) {
  const [across, down] = gridFor([bitmap.width, bitmap.height], MASK_PX), pen = blank(across, down);
  pen.drawImage(bitmap, 0, 0, across, down);
  const picture = pen.getImageData(0, 0, across, down), pixels = new Uint32Array(picture.data.buffer);
  const inside = Uint8Array.from(pixels, (pixel) => (pixel & 255) > 127), steps = [3, -3, 3 * across, -3 * across];
  inside.forEach((on, i) => (pixels[i] = !on ? 0 : steps.every((step) => inside[i + step]) ? 0x1c8dff4c : 0xff8dff4c));
  pen.putImageData(picture, 0, 0);
  return pen.canvas;
}

/** A cleared canvas, sharp at any pixel ratio, with its width and height in CSS pixels. */
function prepare(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas, pen = canvas.getContext("2d");
  const wanted = { width: Math.round(width * devicePixelRatio), height: Math.round(height * devicePixelRatio) };
  if (canvas.width !== wanted.width || canvas.height !== wanted.height) Object.assign(canvas, wanted);
  pen.reset();
  pen.scale(devicePixelRatio, devicePixelRatio);
  return [pen, width, height];
}

function paint(canvas, { size, image, mask, fixations = [], gaze = [], target, heat, path, tilted }) {
  const [pen, width, height] = prepare(canvas);
  if (image) size = [image.width, image.height]; // which has its true shape, also where its pixels are not square
  if (tilted) { // or the follower would take this page for a viewer, if it were on the reader's screen
    pen.translate(width / 2, height / 2);
    pen.rotate(TILT_RAD);
    pen.scale(0.96, 0.96);
    pen.translate(-width / 2, -height / 2);
  }
  const scale = Math.min(width / size[0], height / size[1]), across = size[0] * scale, down = size[1] * scale;
  const at = ([x, y]) => [x * across, y * down];
  const line = (points, colour, lineWidth) => {
    Object.assign(pen, { strokeStyle: colour, lineWidth, lineJoin: "round" }).beginPath();
    for (const point of points) pen.lineTo(...at(point));
    pen.stroke();
  };
  const ring = (point, radius, fillStyle, strokeStyle, lineWidth) => {
    Object.assign(pen, { fillStyle, strokeStyle, lineWidth }).beginPath();
    pen.arc(...at(point), radius, 0, 2 * Math.PI);
    pen.fill();
    pen.stroke();
  };

  pen.translate((width - across) / 2, (height - down) / 2);
  Object.assign(pen, { fillStyle: "#1b2029", imageSmoothingQuality: "medium" });
  pen.fillRect(0, 0, across, down);
  for (const layer of [image, heat && fixations.length && heatmap(fixations, size), mask])
    if (layer) pen.drawImage(layer, 0, 0, across, down);
  if (path) {
    const latest = fixations.slice(-PATH_FIXATIONS);
    line(latest, "#0006", 3);
    line(latest, "#fffa", 1.2);
    Object.assign(pen, { font: "10px system-ui, sans-serif", textAlign: "center", textBaseline: "middle" });
    latest.forEach((fixation, i) => {
      ring(fixation, 4 + 12 * Math.sqrt(Math.min(fixation[3], 3)), "#0d101540", "#fffd", 1.2);
      pen.fillStyle = "#fff";
      pen.fillText(fixations.length - latest.length + i + 1, ...at(fixation));
    });
  }
  if (target) ring(target, 4, "#fff", "#fff5", 12);
  if (gaze.length) {
    line(gaze, "#5cc8ffcc", 2);
    ring(gaze.at(-1), 15, "#5cc8ff33", "#5cc8ff", 3);
  }
}

const bitmapOf = async (response) => createImageBitmap(await response.blob());
const replays = cache(200, async (number) => (await ask("/replay", { number })).json());
const masks = cache(40, async (number) => outline(await bitmapOf(await ask("/mask", { number }))));
const pictures = cache(40, async (id, slice, center, width, reading) =>
  bitmapOf(await ask("/image", { id, slice, center, width, reading })));
/** The image of a row of readings or of the live scene, in the reader's window. */
const imageOf = (row) => pictures(row.image_id, row.slice, row.window_center, row.window_width, row.reading_id);
