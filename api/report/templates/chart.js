"use strict";
// Draws a chart as charts.py describes it: the marks on a canvas, and the text in an SVG above it.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children); // Strings become text nodes, never markup.
  return made;
}

function button(className, action, ...children) {
  const made = element("button", className, ...children);
  made.addEventListener("click", action);
  return made;
}

function numberText(value, digits = 10) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size > 0 && size < 1e-4)) return Number(value.toPrecision(digits)).toExponential();
  return (value + 0).toLocaleString("en-US", { maximumSignificantDigits: digits });
}

function ticksOf(axis, from, to, room) {
  if (axis.ticks === "none") return [];
  const low = Math.min(from, to), high = Math.max(from, to);
  let ticks = [];
  if (axis.log && high - low > 0.7) {
    const stride = Math.ceil((high - low) / room);
    for (let power = Math.floor(low); power <= high; power += stride)
      for (const digit of high - low < room / 2 ? [1, 2, 5] : [1]) ticks.push(Number(`${digit}e${power}`));
    ticks = ticks.filter((tick) => Math.log10(tick) >= low && Math.log10(tick) <= high);
  } else {
    const [first, last] = axis.log ? [10 ** low, 10 ** high] : [low, high];
    const rough = (last - first) / room, power = 10 ** Math.floor(Math.log10(rough));
    let step = power * [1, 2, 5, 10].find((digit) => digit * power >= rough);
    if (axis.ticks === "whole") step = Math.max(step, 1);
    for (let index = 0; index <= room; index++) ticks.push((Math.ceil(first / step) + index) * step);
    ticks = ticks.filter((tick) => tick <= last);
  }
  return ticks;
}

class Plot {
  // `page` gives each cluster's colour and name, and knows which one is picked.
  constructor(card, chart, page) {
    Object.assign(this, { chart, page, zoom: 1, middle: [0.5, 0.5] });
    this.canvas = element("canvas");
    this.svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
    this.tip = Object.assign(element("div", "tip"), { hidden: true });
    this.box = element("div", "plot", this.canvas, this.svg, this.tip);
    this.box.setAttribute("role", "img");
    this.box.setAttribute("aria-label", `${chart.title}. ${chart.note}`);
    const heading = element("div", "heading", element("h2", "", chart.title));
    card.append(heading, element("p", "note", chart.note), this.box);
    if (chart.dots) heading.append(this.zoomButtons());
    this.listen();
    new ResizeObserver(() => this.draw()).observe(this.box);
  }

  zoomButtons() {
    const make = (text, title, action) => Object.assign(button("", action, text), { title, ariaLabel: title });
    return element("span", "",
      make("+", "Zoom in (or double-click; then drag to move)", () => this.zoomBy(2)),
      make("−", "Zoom out", () => this.zoomBy(0.5)),
      make("Reset", "Reset the view", () => this.show(1, [0.5, 0.5])));
  }

  show(zoom, middle) {
    Object.assign(this, { zoom, middle });
    this.draw();
  }

  // Keeps the point at `pixel` where it is.
  zoomBy(factor, pixel) {
    const offsets = this.scales.map((scale, i) => (pixel ? (pixel[i] - scale.center) / scale.perShare : 0));
    this.show(this.zoom * factor, this.middle.map((share, i) => share + offsets[i] * (1 - 1 / factor)));
  }

  listen() {
    const pixelOf = (event) => {
      const { left, top } = this.box.getBoundingClientRect();
      return [event.clientX - left, event.clientY - top];
    };
    let dragged = 0;
    const on = (type, action) => this.box.addEventListener(type, action);
    on("pointerdown", () => (dragged = 0));
    on("pointerleave", () => (this.tip.hidden = true));
    on("pointermove", (event) => {
      if (!event.buttons || !this.chart.dots) return this.showTip(pixelOf(event));
      const moves = [event.movementX, event.movementY];
      dragged += Math.hypot(...moves);
      this.show(this.zoom, this.middle.map((share, i) => share - moves[i] / this.scales[i].perShare));
    });
    on("click", (event) => dragged < 4 && this.page.pick(this.at(pixelOf(event))?.cluster ?? null));
    if (!this.chart.dots) return;
    on("dblclick", (event) => this.zoomBy(2, pixelOf(event)));
    on("wheel", (event) => {
      if (!event.ctrlKey && !event.metaKey) return; // A plain wheel scrolls the page.
      event.preventDefault();
      this.zoomBy(Math.exp(-Math.max(-40, Math.min(40, event.deltaY)) / 100), pixelOf(event));
    });
  }

  // What is under the pointer.
  at([left, top]) {
    const { dots, bars, labels, x, y } = this.chart, [across, up] = this.scales;
    if (bars) {
      const cluster = Math.round((left - across.at(0)) / (across.at(1) - across.at(0)));
      return cluster in bars.size ? { cluster, text: `${numberText(bars.size[cluster])} rows` } : null;
    }
    const marks = dots ?? labels;
    let best = -1, least = 14;
    marks?.x.forEach((value, i) => {
      const distance = Math.hypot(across.at(value) - left, up.at(marks.y[i]) - top);
      if (distance < least) [best, least] = [i, distance];
    });
    if (best < 0) return null;
    const lines = dots ? [`row ${dots.row[best]}${dots.is_noise[best] ? ", noise" : ""}`] : [];
    if (dots && x.label) lines.push(`${x.label}: ${numberText(dots.x[best], 5)}`, `${y.label}: ${numberText(dots.y[best], 5)}`);
    return { cluster: marks.cluster[best], text: lines.join("\n") };
  }

  showTip(pixel) {
    const found = this.at(pixel), flips = pixel[0] > this.box.clientWidth / 2;
    this.tip.hidden = !found;
    this.box.style.cursor = found ? "pointer" : "";
    if (!found) return;
    this.tip.textContent = `${this.page.name(found.cluster)}\n${found.text}`;
    this.tip.style.inset = `${pixel[1] + 12}px ${flips ? `${this.box.clientWidth - pixel[0] + 12}px auto auto` : `auto auto ${pixel[0] + 12}px`}`;
  }

  setScales(spans) {
    const axes = [this.chart.x, this.chart.y];
    const warps = axes.map((axis) => (axis.log ? Math.log10 : (value) => value));
    const extents = axes.map((axis, i) => warps[i](axis.end) - warps[i](axis.start));
    let lengths = spans.map(([from, to]) => to - from);
    if (this.chart.aspect) {
      const shape = (this.chart.aspect * extents[1]) / extents[0], width = Math.min(lengths[0], -lengths[1] / shape);
      lengths = [width, -width * shape];
    }
    this.scales = axes.map((axis, i) => {
      const center = (spans[i][0] + spans[i][1]) / 2, perShare = lengths[i] * this.zoom;
      const middle = warps[i](axis.start) + this.middle[i] * extents[i], perUnit = perShare / extents[i];
      const ends = spans[i].map((pixel) => middle + (pixel - center) / perUnit);
      const ticks = ticksOf(axis, ...ends, Math.max(2, Math.abs(spans[i][1] - spans[i][0]) / (i ? 36 : 70)))
        .filter((tick) => (tick - axis.start) * (tick - axis.end) <= 0); // No latitude of 120.
      // Zero on a log axis lies just past the edge.
      const at = (value) => (axis.log && value <= 0 ? spans[i][0] + (i ? 9 : -9) : center + (warps[i](value) - middle) * perUnit);
      return { center, perShare, ticks, at };
    });
  }

  text(content, className, left, top, turn = 0) {
    const made = document.createElementNS(this.svg.namespaceURI, "text");
    made.setAttribute("class", className);
    made.setAttribute("transform", `translate(${left} ${top}) rotate(${turn})`);
    made.textContent = content;
    this.svg.append(made);
  }

  stroke(points, color, width, dashes = []) {
    Object.assign(this.pen, { strokeStyle: color, lineWidth: width, lineJoin: "round" });
    this.pen.setLineDash(dashes);
    this.pen.beginPath();
    for (const point of points) this.pen.lineTo(...point);
    this.pen.stroke();
  }

  dot(left, top, radius, color) {
    this.pen.fillStyle = color;
    this.pen.beginPath();
    this.pen.arc(left, top, radius, 0, 2 * Math.PI);
    this.pen.fill();
  }

  // Sets the pen's opacity too: while one cluster is picked, the others fade.
  colorOf(cluster, opacity = 1) {
    const { picked } = this.page;
    this.pen.globalAlpha = picked === null || cluster === picked || cluster < 0 ? opacity : 0.16 * opacity;
    return cluster < 0 ? this.theme("neutral") : this.page.color(cluster);
  }

  theme(name) {
    return getComputedStyle(this.box).getPropertyValue(`--${name}`);
  }

  draw() {
    const { x, y } = this.chart, width = this.box.clientWidth, height = this.box.clientHeight;
    Object.assign(this.canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    this.pen = this.canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.svg.replaceChildren();
    const top = 6, right = width - 6, bottom = height - (x.ticks === "none" ? 4 : 38);
    this.setScales([[50, right], [bottom, top]]); // A first try, to see how wide the ticks' text is.
    const left = y.ticks === "none" ? 4 : 26 + 6.5 * Math.max(1, ...this.scales[1].ticks.map((tick) => numberText(tick).length));
    this.setScales([[left, right], [bottom, top]]);
    this.edges = { left, right, top, bottom };
    this.drawAxes();
    this.pen.beginPath();
    this.pen.rect(left, top, right - left, bottom - top);
    this.pen.clip();
    if (this.chart.dots) this.drawDots();
    if (this.chart.bars) this.drawBars();
    this.drawLines();
    this.drawRules();
    if (this.chart.labels) this.drawLabels();
  }

  drawAxes() {
    const { left, right, top, bottom } = this.edges, [across, up] = this.scales, edge = this.theme("edge");
    for (const tick of across.ticks) {
      if (!this.chart.bars) this.stroke([[across.at(tick), top], [across.at(tick), bottom]], edge, 0.7);
      this.text(numberText(tick), "", across.at(tick), bottom + 15);
    }
    for (const tick of up.ticks) {
      this.stroke([[left, up.at(tick)], [right, up.at(tick)]], edge, 0.7);
      this.text(numberText(tick), "end", left - 6, up.at(tick) + 4);
    }
    this.text(this.chart.x.label, "", (left + right) / 2, bottom + 33);
    this.text(this.chart.y.label, "", 11, (top + bottom) / 2, -90);
  }

  drawDots() {
    const { dots } = this.chart, [across, up] = this.scales, grey = this.theme("noise"), ink = this.theme("ink");
    const radius = Math.min(3.4, Math.max(1.2, 120 / Math.sqrt(dots.x.length)) * Math.max(1, this.zoom) ** 0.35);
    // Noise lies at the bottom; then come the other clusters, the picked one, and the centres.
    const layerOf = (i) => (dots.is_center[i] ? 3 : dots.is_noise[i] ? 0 : dots.cluster[i] === this.page.picked ? 2 : 1);
    for (const layer of [0, 1, 2, 3])
      dots.cluster.forEach((cluster, i) => {
        if (layerOf(i) !== layer) return;
        const color = this.colorOf(cluster, layer === 3 ? 1 : 0.85), place = [across.at(dots.x[i]), up.at(dots.y[i])];
        if (layer === 3) this.dot(...place, 5, ink);
        this.dot(...place, layer === 3 ? 4 : radius, layer ? color : grey);
      });
  }

  drawBars() {
    const { size, noise } = this.chart.bars, [across, up] = this.scales, width = 0.8 * (across.at(1) - across.at(0));
    size.forEach((rows, cluster) => {
      const left = across.at(cluster - 0.4), top = up.at(rows), core = up.at(rows - noise[cluster]);
      this.pen.fillStyle = this.colorOf(cluster);
      this.pen.fillRect(left, core, width, this.edges.bottom - core);
      this.pen.fillStyle = this.theme("noise");
      this.pen.fillRect(left, top, width, core - top);
    });
  }

  drawLines() {
    const [across, up] = this.scales;
    for (const line of this.chart.lines) {
      const points = Array.from(line.x, (value, i) => [across.at(value), up.at(line.y[i])]);
      const color = this.colorOf(line.cluster);
      this.stroke(points, color, line.width);
      if (line.dotted) for (const point of points) this.dot(...point, 2.5, color);
    }
  }

  drawRules() {
    const { left, right, top, bottom } = this.edges, [across, up] = this.scales;
    this.pen.globalAlpha = 1;
    this.chart.rules.forEach((rule, index) => {
      const style = rule.chosen ? [this.theme("ink"), 1] : [this.theme("neutral"), 1, [4, 4]];
      const className = rule.chosen ? "rule chosen" : "rule", at = (rule.axis === "x" ? across : up).at(rule.at);
      if (rule.axis === "x") {
        this.stroke([[at, top], [at, bottom]], ...style);
        const flips = at > right - 90;
        this.text(rule.text, `${className} ${flips ? "end" : "start"}`, at + (flips ? -5 : 5), top + 14 * (index + 1));
      } else {
        this.stroke([[left, at], [right, at]], ...style);
        this.text(rule.text, `${className} end`, right, at - 4);
      }
    });
  }

  drawLabels() {
    const { labels } = this.chart, { left, right, top, bottom } = this.edges, [across, up] = this.scales, taken = [];
    labels.cluster.forEach((cluster, i) => {
      const x = across.at(labels.x[i]), y = up.at(labels.y[i]), room = 8 + 7 * String(cluster).length;
      if (this.page.picked !== null && cluster !== this.page.picked) return;
      if (taken.length >= 80 || x < left || x > right || y < top || y > bottom) return;
      if (taken.some((other) => Math.abs(other.x - x) < room && Math.abs(other.y - y) < 16)) return;
      taken.push({ x, y });
      this.text(cluster, "label", x, y - 7);
    });
  }
}
