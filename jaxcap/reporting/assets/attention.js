// Shows where one word looked: a veil over the picture, and bars for frames and tokens.

// The heat of one word, from 0 to 1: [frames or tokens][side * side].
function heatOf(attention, word, words) {
  const bytes = atob(attention.heat);
  const cells = attention.side ** 2;
  const size = bytes.length / words;
  return Array.from({ length: size / cells }, (_, place) =>
    Array.from({ length: cells }, (_, cell) => bytes.charCodeAt(word * size + place * cells + cell) / 255));
}

const sum = (values) => values.reduce((total, value) => total + value, 0);

// Darkens the picture, then clears each cell by its heat. What a crop left out stays dark.
function drawVeil(canvas, picture, streams) {
  const { width, height, frames } = picture;
  const grids = streams.filter((stream) => stream.side > 1);
  const used = grids.length ? grids.slice(0, 1) : streams;
  const { side, fit } = used[0];
  const heat = used[0].heat.map((cells, frame) =>
    cells.map((_, cell) => sum(used.map((stream) => stream.heat[frame][cell]))));
  const peak = Math.max(...heat.flat()) || 1;
  const square = Math.min(width, height);
  const [w, h] = side > 1 && fit === "crop" ? [square, square] : [width, height];

  Object.assign(canvas, { width: width * frames, height }); // which also clears it
  const veil = canvas.getContext("2d");
  veil.fillStyle = "rgb(8 10 20 / 0.82)";
  veil.fillRect(0, 0, canvas.width, height);
  veil.globalCompositeOperation = "destination-out";
  const cells = Object.assign(element("canvas"), { width: side, height: side });
  heat.forEach((values, frame) => {
    const pixels = new ImageData(side, side);
    values.forEach((value, cell) => (pixels.data[4 * cell + 3] = (255 * value) / peak));
    cells.getContext("2d").putImageData(pixels, 0, 0);
    veil.drawImage(cells, frame * width + (width - w) / 2, (height - h) / 2, w, h);
  });
}

function barRow({ stream, over, heat }) {
  const totals = heat.map(sum);
  const peak = Math.max(...totals) || 1;
  const bars = totals.map((total) => {
    const bar = element("i");
    bar.style.height = `${(100 * total) / peak}%`;
    return bar;
  });
  const label = element("span", "", over === "tokens" ? `${stream}, by token` : stream);
  return element("div", "bar-row", ...bars, label);
}

const hasBars = (attention, picture) => attention.over === "tokens" || picture.frames > 1;

// An item's picture, with `show(caption, word, run)` and `hide()`.
function viewer({ name, picture, captions }) {
  const canvas = element("canvas");
  const bars = element("div", "bars");
  const node = element("div", "viewer", bars);
  // Room for the bars is kept, so that nothing moves from under the pointer.
  const rows = captions.map((c) => c.attention.filter((a) => hasBars(a, picture)).length);
  bars.style.setProperty("--rows", Math.max(...rows));
  canvas.hidden = true;
  if (picture) {
    const image = element("img");
    Object.assign(image, { alt: name, width: picture.frames * picture.width, height: picture.height });
    image.src = `data:image/webp;base64,${picture.webp}`;
    node.prepend(element("div", "picture", image, canvas));
    node.style.setProperty("--frames", picture.frames);
    node.style.setProperty("--aspect", (picture.frames * picture.width) / picture.height);
  }
  return {
    node,
    show(caption, word, run) {
      const words = caption.pieces.length;
      const streams = caption.attention.map((a) => ({ ...a, heat: heatOf(a, word, words) }));
      const placed = streams.filter((stream) => stream.over === "frames");
      if (placed.length) drawVeil(canvas, picture, placed);
      canvas.hidden = !placed.length;
      bars.className = `bars ${runClass(run)}`;
      bars.replaceChildren(...streams.filter((s) => hasBars(s, picture)).map(barRow));
    },
    hide() {
      canvas.hidden = true;
      bars.replaceChildren();
    },
  };
}
