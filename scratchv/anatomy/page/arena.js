// The arena over time: kernel calls from left to right, and addresses from the bottom up.

function arenaPicture(width, height) {
  const { size, calls, slots } = data.arena;
  const [left, top, bottom] = [72, 12, height - 96];
  const x = (call) => left + (call * (width - left - 8)) / calls.length;
  const y = (offset) => bottom - (offset * (bottom - top)) / size;
  const selected = selectedSets();

  function rectangle(kind, call, status, place) {
    const { origins } = calls[call];
    return svg("rect", {
      class: `${kind} ${selected[origins] ? "exact" : ""}`,
      click: () => select(data.originSets[origins]),
      mouseenter: () => showStatus(status, origins),
      ...place,
    });
  }

  const moments = calls.map(({ kernel }, call) => {
    const place = { x: x(call), y: top, width: x(1) - x(0), height: bottom - top };
    return rectangle("moment", call, `Call ${call + 1}: ${kernel}`, place);
  });
  const buffers = slots.map(({ offset, size: length, first, last }) => {
    const life = `from ${calls[first].kernel} to ${calls[last].kernel}`;
    return rectangle("slot", first, `${number(length)} bytes at ${number(offset)}, live ${life}`, {
      x: x(first),
      y: y(offset + length),
      width: x(last + 1) - x(first),
      height: Math.max(y(offset) - y(offset + length), 2),
      rx: 2,
      fill: `hsl(${170 + ((first * 47) % 110)} 60% 55%)`,
    });
  });
  const addresses = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    svg("line", { x1: left - 4, x2: width - 8, y1: y(share * size), y2: y(share * size) }),
    svg("text", { x: left - 8, y: y(share * size) + 4, "text-anchor": "end" }, bytes(share * size)),
  ]);
  const every = Math.ceil(16 / (x(1) - x(0)));
  const names = calls.map(({ kernel }, call) => {
    const transform = `translate(${x(call + 0.5) + 3} ${bottom + 12}) rotate(-50)`;
    return call % every === 0 && svg("text", { transform, "text-anchor": "end" }, kernel);
  });
  return svg("svg", { width, height }, moments, addresses, buffers, names);
}

function arenaView() {
  const { size, slots, assumed } = data.arena;
  const unshared = slots.reduce((sum, slot) => sum + slot.size, 0);
  const sizes = Object.entries(assumed).map(([name, value]) => `${name} = ${value}`);
  const frame = html("div");
  const update = () => frame.replaceChildren(arenaPicture(frame.clientWidth, frame.clientHeight));
  new ResizeObserver(() => frame.isConnected && update()).observe(frame);
  const view = card(
    `${number(slots.length)} buffers of ${bytes(unshared)} in all share an arena of ${bytes(size)}`,
    html(
      "p",
      { class: "faint" },
      "Each box is a buffer: its height is its size, and its width the calls that it lives through.",
      " Where two overlap, a kernel writes over what it has finished reading.",
      sizes.length > 0 && ` Drawn for ${sizes.join(", ")}; --shape gives other sizes.`,
    ),
    frame,
  );
  view.classList.add("arena");
  return { elements: [view], update };
}
