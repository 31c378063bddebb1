// A Bokeh figure in a card. Bokeh draws, drags, zooms and finds what is under the pointer; this adds buttons and keys.

const NEUTRAL = "#7b8494"; // It shows on white and on near-black, so a chart needs no theme.
const FONT = "system-ui, sans-serif";
const CLOSEST = 1e-4; // The narrowest view, as a share of the whole.
const SETTLE_MS = 60;

// Bokeh paints within two frames. Its own promise, `ready`, can stay pending for good on a busy machine.
const painted = () => new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));

// An axis, measured in shares of its whole range: 0 is its start and 1 its end.
class Scale {
  constructor(axis, slack) {
    Object.assign(this, { axis, slack, range: new Bokeh.Range1d({ start: axis.start, end: axis.end }) });
    this.widen(1);
  }

  widen(factor) {
    const [start, end] = [this.axis.start, this.axis.end].map((value) => (this.axis.log ? Math.log(value) : value));
    this.span = (end - start) * factor;
    this.origin = (start + end - this.span) / 2;
    this.range.bounds = [this.value(-this.slack), this.value(1 + this.slack)].sort((a, b) => a - b);
    if (!this.axis.log) this.range.setv({ max_interval: Math.abs(this.span) * (1 + 1e-9), min_interval: Math.abs(this.span) * CLOSEST });
  }

  share(value) {
    return ((this.axis.log ? Math.log(value) : value) - this.origin) / this.span;
  }

  value(share) {
    return this.axis.log ? Math.exp(this.origin + share * this.span) : this.origin + share * this.span;
  }

  get view() {
    const start = this.share(this.range.start), end = this.share(this.range.end);
    return { start, middle: (start + end) / 2, width: end - start };
  }

  show(middle, width) {
    if (this.axis.fixed) return;
    width = clamp(width, CLOSEST, 1);
    middle = clamp(middle, width / 2 - this.slack, 1 + this.slack - width / 2);
    this.range.setv({ start: this.value(middle - width / 2), end: this.value(middle + width / 2) });
  }
}

// A layer has `update()`, and may have `settle()`, `anchor()`, and a `renderer` with `nodeUnder(pointer)`.
class Chart {
  constructor(card, spec, { roams = false } = {}) {
    Object.assign(this, { spec, roams, layers: [], turn: 0, x: new Scale(spec.x, roams ? 0.5 : 0), y: new Scale(spec.y, roams ? 0.5 : 0) });
    this.tip = Object.assign(element("div", "tip"), { hidden: true });
    this.box = element("div", "plot", this.tip);
    this.box.setAttribute("role", "group");
    this.box.setAttribute("aria-label", `${spec.title}. Arrow keys move it, plus and minus zoom, and 0 resets.`);
    const control = (text, title, act) => Object.assign(button("", act, text), { title, ariaLabel: title });
    const controls = element("div", "controls", control("+", "Zoom in", () => this.zoom(0.5)),
      control("−", "Zoom out", () => this.zoom(2)), control("Reset", "Reset the view", () => this.reset()));
    card.append(element("div", "heading", element("h2", "", spec.title), controls), note(spec.note), this.box);
    card.addEventListener("keydown", (event) => this.onKey(event));
    this.figure = Bokeh.Plotting.figure({
      tools: [], toolbar_location: null, sizing_mode: "stretch_both", min_border: 6,
      min_border_left: spec.y.ticks === "none" ? 6 : 56,
      x_range: this.x.range, y_range: this.y.range,
      x_axis_type: spec.x.log ? "log" : "linear", y_axis_type: spec.y.log ? "log" : "linear",
      background_fill_color: null, border_fill_color: null, outline_line_color: null,
    });
    styleAxis(this.figure.xaxes[0], spec.x);
    styleAxis(this.figure.yaxes[0], spec.y);
    this.figure.xgrid.visible = this.figure.ygrid.visible = false;
  }

  async show(layers) {
    this.layers = layers;
    this.addTools();
    this.update();
    this.view = await Bokeh.Plotting.show(this.figure, this.box);
    await painted();
    const settleSoon = () => {
      clearTimeout(this.timer);
      this.turn++;
      this.box.ariaBusy = "true";
      this.timer = setTimeout(() => this.settle(), SETTLE_MS);
    };
    for (const { range } of [this.x, this.y]) range.change.connect(settleSoon);
    for (const side of ["inner_width", "inner_height"]) this.figure.properties[side].change.connect(settleSoon);
    await this.settle();
  }

  addTools() {
    const targets = this.layers.filter((layer) => layer.nodeUnder).reverse(), renderers = targets.map((layer) => layer.renderer);
    const nodeUnder = (pointer) => targets.reduce((node, layer) => node ?? layer.nodeUnder(pointer), null);
    // A tool calls back for each renderer in turn, so the answer waits until it has tried them all.
    const afterAll = (act) => {
      let latest = null;
      return { execute: (_, data) => {
        if (!latest) queueMicrotask(() => {
          const pointer = latest;
          latest = null;
          act(Number.isFinite(pointer.sx) ? nodeUnder(pointer) : null, pointer);
        });
        latest = data.geometry ?? data.geometries;
      } };
    };
    const dimensions = this.spec.x.fixed ? "height" : this.spec.y.fixed ? "width" : "both";
    const wheel = new Bokeh.WheelZoomTool({ dimensions, modifiers: { ctrl: true }, zoom_on_axis: false, maintain_focus: false });
    this.drag = new Bokeh.PanTool({ dimensions });
    this.figure.add_tools(this.drag, wheel);
    this.figure.toolbar.active_scroll = wheel;
    if (!targets.length) return;
    this.figure.add_tools(
      new Bokeh.TapTool({ renderers, behavior: "inspect", callback: afterAll((node) => node && place.pick(node)) }),
      new Bokeh.HoverTool({ renderers, tooltips: null, callback: afterAll((node, pointer) => this.showTip(node, pointer)) }));
  }

  showTip(node, { sx, sy }) {
    this.tip.hidden = !node;
    if (!node) return;
    this.tip.textContent = `${node.cluster}  ${node.name}${node.size === undefined ? "" : ` (${shareOf(node)})`}`;
    this.tip.style.left = `${clamp(sx + 12, 0, this.box.clientWidth - this.tip.offsetWidth)}px`;
    this.tip.style.top = `${sy + 16}px`;
  }

  update() {
    this.tip.hidden = true;
    for (const layer of this.layers) layer.update?.();
    if (this.view) this.settle();
  }

  // What depends on the view is redone once it has stopped moving.
  async settle() {
    const turn = ++this.turn;
    this.box.ariaBusy = "true";
    this.keepAspect();
    // A chart that has nowhere to move leaves a finger's drag to scroll the page.
    this.drag.active = this.roams || Math.min(this.x.view.width, this.y.view.width) < 0.999;
    for (const layer of this.layers) layer.settle?.();
    await painted();
    if (turn === this.turn) this.box.ariaBusy = "false";
  }

  keepAspect() {
    const { x, y, spec, figure } = this, shape = figure.inner_height / figure.inner_width;
    // Only when the card changes size: the frame also changes with its ticks, which follow from the aspect.
    const size = `${this.box.clientWidth} ${this.box.clientHeight}`;
    if (!spec.aspect || !(shape > 0) || size === this.size) return;
    this.size = size;
    const excess = (spec.aspect * (spec.y.end - spec.y.start)) / (spec.x.end - spec.x.start) / shape;
    for (const [scale, factor] of [[x, excess], [y, 1 / excess]]) {
      const { middle, width } = scale.view, center = scale.value(middle);
      scale.widen(Math.max(factor, 1));
      scale.show(scale.share(center), width);
    }
  }

  // Gives a function from values to pixels, counted from the frame's lower left.
  projection() {
    const across = this.x.view, up = this.y.view, { inner_width, inner_height } = this.figure;
    return (x, y) => [((this.x.share(x) - across.start) / across.width) * inner_width, ((this.y.share(y) - up.start) / up.width) * inner_height];
  }

  zoom(factor) {
    const anchor = factor < 1 && place.focus && this.layers.reduce((found, layer) => found ?? layer.anchor?.(), null);
    [this.x, this.y].forEach((scale, i) => {
      const { middle, width } = scale.view;
      scale.show(width * factor >= 0.999 ? 0.5 : anchor ? scale.share(anchor[i]) : middle, width * factor);
    });
  }

  // Frames the values, but for a few strays.
  frame(xs, ys) {
    if (!xs.length) return this.reset();
    const spans = [[this.x, xs], [this.y, ys]].map(([scale, values]) => {
      const shares = Float64Array.from(values, (value) => scale.share(value)).sort(), stray = Math.floor(shares.length / 50);
      return { scale, low: shares[stray], high: shares.at(-1 - stray) };
    });
    const width = Math.max(0.02, ...spans.map(({ scale, low, high }) => (scale.axis.fixed ? 0 : (high - low) * (this.roams ? 1.35 : 1))));
    for (const { scale, low, high } of spans) scale.show((low + high) / 2, width);
  }

  reset() {
    for (const scale of [this.x, this.y]) scale.show(0.5, 1);
  }

  onKey(event) {
    const nudge = (scale, sign) => () => scale.show(scale.view.middle + (sign * scale.view.width) / 6, scale.view.width);
    const act = {
      ArrowLeft: nudge(this.x, -1), ArrowRight: nudge(this.x, 1), ArrowDown: nudge(this.y, -1), ArrowUp: nudge(this.y, 1),
      "+": () => this.zoom(0.5), "=": () => this.zoom(0.5), "-": () => this.zoom(2), 0: () => this.reset(),
    }[event.key];
    if (!act || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    act();
  }
}

function styleAxis(drawn, axis) {
  drawn.setv({
    visible: axis.ticks !== "none",
    axis_label: new Bokeh.PlainText({ text: axis.label }), // Or else a name with dollar signs is read as TeX.
    axis_label_text_font: FONT, axis_label_text_font_style: "normal", axis_label_text_font_size: "12px", axis_label_text_color: NEUTRAL,
    major_label_text_font: FONT, major_label_text_color: NEUTRAL,
    axis_line_color: NEUTRAL, major_tick_line_color: NEUTRAL, major_tick_in: 0, minor_tick_line_color: null,
  });
  if (axis.ticks === "whole") {
    drawn.formatter = new Bokeh.NumeralTickFormatter({ format: "0,0" });
    if (!axis.log) drawn.ticker = new Bokeh.BasicTicker({ min_interval: 1 });
  } else if (!axis.log) {
    drawn.formatter = new Bokeh.BasicTickFormatter({ power_limit_high: 7 });
  }
}
