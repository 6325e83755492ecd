// Listings. Only the lines in view exist as elements, so a long one costs no more than a short one.

const LINE_HEIGHT = 18;
const [LONGEST_LINE, LONGEST_NAME] = [2000, 24];
const [UNRELATED, RELATED, EXACT] = [0, 1, 2];

const TOKENS = new RegExp(
  [
    String.raw`(?<comment>(?:^| {2})\/\/.*|^\s*[;#] .*| {2}# .*)`,
    String.raw`(?<location> loc\(#loc\d*\)|, !dbg !\d+)`,
    String.raw`(?<value>%(?:"(?:[^"\\]|\\.)*"|[\w.$#/-]+))`,
    String.raw`(?<symbol>@"[^"]*"|[@#][\w.]+)`,
    String.raw`(?<op>(?<=^\s+|^\s+@!?%\w+ |%\S+ = )"?[a-z][\w.:]*(?![\w.:]| =|,)"?|^(?:func|define|def)\b)`,
    String.raw`(?<string>"(?:[^"\\]|\\.)*")`,
    String.raw`(?<type>\b(?:b?f|[iu])\d+\b|\b(?:tensor|buffer|index|ptr|float|half|bool)\b)`,
    String.raw`(?<number>(?<![\w.])-?\d[\w.]*)`,
  ].join("|"),
  "g",
);

function opOf(line) {
  return [...line.matchAll(TOKENS)].find((token) => token.groups.op)?.[0].replaceAll('"', "") ?? "";
}

/** An exporter's long name would push the op out of a narrow pane. */
function tokenElement(kind, text) {
  if (kind !== "value" || text.length <= LONGEST_NAME)
    return html("span", { class: `t-${kind}` }, text);
  return html("span", { class: "t-value", title: text }, `%\u2026${text.slice(2 - LONGEST_NAME)}`);
}

function colored(line) {
  const text = line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE)}\u2026` : line;
  const parts = [];
  let end = 0;
  for (const token of text.matchAll(TOKENS)) {
    const kind = Object.keys(token.groups).find((name) => token.groups[name]);
    parts.push(text.slice(end, token.index), tokenElement(kind, token[0]));
    end = token.index + token[0].length;
  }
  return [...parts, text.slice(end)];
}

class VirtualList {
  constructor(makeRow) {
    this.makeRow = makeRow;
    this.count = 0;
    this.spacer = html("div");
    this.window = html("div", { class: "lines" });
    const attributes = { class: "scroller", tabindex: 0, scroll: () => this.draw() };
    this.element = html("div", attributes, this.window, this.spacer);
    new ResizeObserver(() => this.draw()).observe(this.element);
  }

  /** Forgets the rows. `draw` or `scrollTo` shows the new ones. */
  reset(count, gutterDigits) {
    this.count = count;
    this.range = "";
    this.spacer.style.height = `${count * LINE_HEIGHT + 12}px`;
    this.window.style.setProperty("--gutter", `${gutterDigits + 2}ch`);
    this.window.replaceChildren();
    this.window.style.top = 0;
  }

  get rowsInView() {
    return Math.ceil(this.element.clientHeight / LINE_HEIGHT);
  }

  draw() {
    const first = Math.max(Math.floor(this.element.scrollTop / LINE_HEIGHT) - 4, 0);
    const count = Math.max(Math.min(this.rowsInView + 8, this.count - first), 0);
    if (this.range === `${first}+${count}`) return;
    this.range = `${first}+${count}`;
    // A width that came and went with the rows would jerk a sideways scroll back.
    this.spacer.style.width = `${this.element.scrollLeft + this.element.clientWidth}px`;
    this.window.style.top = `${first * LINE_HEIGHT}px`;
    this.window.replaceChildren(
      ...Array.from({ length: count }, (_, n) => this.makeRow(first + n)),
    );
  }

  scrollTo(row) {
    this.element.scrollTop = (row - Math.min(3, this.rowsInView >> 2)) * LINE_HEIGHT;
    this.draw();
  }
}

class CodePane {
  constructor(listing) {
    this.listing = listing;
    this.list = new VirtualList((row) => this.makeRow(this.rows[row]));
    this.caption = faint("");
    this.minimap = html("canvas", {
      class: "minimap",
      width: 1,
      height: 400,
      click: (event) =>
        this.list.scrollTo((event.offsetY / this.minimap.clientHeight) * this.rows.length),
    });
    this.element = html(
      "section",
      { class: "card pane", "data-stage": listing.stage },
      paneHead(listing.title, this.caption, [
        ["\u2191", "Previous match", () => this.step(-1)],
        ["\u2193", "Next match", () => this.step(1)],
        WIDEN,
      ]),
      html("div", { class: "pane-body" }, this.list.element, this.minimap),
    );
  }

  makeRow(line) {
    const { text, notes, origins, positions } = this.listing;
    const classes = [
      "line",
      ["", "related", "exact"][this.strengths[line]],
      notes[line] ? "noted" : "",
      line === this.chosen ? "chosen" : "",
    ];
    const attributes = {
      class: classes.join(" "),
      "data-number": line + this.listing.firstLine,
      mouseenter: () => showStatus(data.strings[notes[line]], origins[line]),
      click: () => {
        if (!getSelection().isCollapsed) return; // the reader is copying text
        this.chosen = line;
        select(data.originSets[origins[line]], { position: positions[line], from: this });
      },
    };
    return html("div", attributes, colored(data.strings[text[line]]));
  }

  /** Where a line's very position is found, the rest of its origin is marked more faintly. */
  rate() {
    const { origins, positions } = this.listing;
    const selected = selectedSets();
    const wanted = data.strings[state.position];
    const here = (position) => {
      const place = data.strings[position];
      return place === wanted || place.startsWith(`${wanted}:`) || wanted.startsWith(`${place}:`);
    };
    const exact = positions.map((position) => Boolean(wanted && position) && here(position));
    const rest = exact.includes(true) ? RELATED : EXACT;
    return origins.map((set, line) => (exact[line] ? EXACT : selected[set] ? rest : UNRELATED));
  }

  update(from) {
    if (from !== this) this.chosen = -1;
    this.strengths = this.rate();
    const lines = [...this.strengths.keys()];
    const filtered = state.onlySelected && state.origins.size > 0;
    this.rows = filtered ? lines.filter((line) => this.strengths[line]) : lines;
    this.list.reset(this.rows.length, String(lines.length + this.listing.firstLine).length);

    this.runs = this.findRuns();
    const marked = this.strengths.filter((strength) => strength === EXACT).length;
    const total = `${number(lines.length)} lines`;
    this.caption.textContent = state.origins.size ? `${number(marked)} of ${total}` : total;
    this.drawMinimap();
    // The longest run is the layer's own code, rather than the call to it.
    const longest = largest(this.runs.map((run) => run.marked));
    this.run = this.runs.findIndex((run) => run.marked === longest);
    if (from !== this) this.step(0);
    else if (filtered) this.list.scrollTo(this.rows.indexOf(this.chosen));
    this.list.draw();
  }

  /** Marked rows that lie close together count as one run. */
  findRuns() {
    const runs = [];
    this.rows.forEach((line, row) => {
      if (this.strengths[line] !== EXACT) return;
      if (!runs.length || row - runs.at(-1).last > 6) runs.push({ first: row, marked: 0 });
      runs.at(-1).last = row;
      runs.at(-1).marked += 1;
    });
    return runs;
  }

  step(direction) {
    if (!this.runs.length) return;
    this.run = (this.run + direction + this.runs.length) % this.runs.length;
    this.list.scrollTo(this.runs[this.run].first);
  }

  drawMinimap() {
    const context = this.minimap.getContext("2d");
    const scale = this.minimap.height / this.rows.length;
    context.clearRect(0, 0, 1, this.minimap.height);
    context.fillStyle = themeColor("--mark");
    for (const { first, last } of this.runs) {
      context.fillRect(0, first * scale, 1, Math.max((last + 1 - first) * scale, 2));
    }
  }
}
