// Shows a chart's values and zooms, by pointer or keyboard. It is loaded after site.js.
// A position on the time axis is a fraction from 0 to 1.
"use strict";

const MIN_DRAG_PIXELS = 8;
const MIN_ZOOM_SECONDS = 60;
const KEY_STEPS = { ArrowLeft: -0.01, ArrowRight: 0.01, Home: -1, End: 1 };
let drag;

function fractionAt(plot, x) {
  const box = plot.getBoundingClientRect();
  return Math.min(1, Math.max(0, (x - box.left) / box.width));
}

function timeAt(plot, fraction) {
  const { start, end } = plot.closest(".charts").dataset;
  return Number(start) + fraction * (end - start);
}

function clearCursor() {
  document.querySelectorAll(".cursor, .readout").forEach((each) => each.remove());
}

function drawCursor(plot, from, to = from) {
  document.querySelectorAll(".cursor").forEach((each) => each.remove());
  for (const each of plot.closest(".charts").querySelectorAll(".plot")) {
    const bar = document.createElementNS(each.namespaceURI, "rect");
    bar.setAttribute("class", from === to ? "cursor" : "cursor range");
    bar.setAttribute("x", `${100 * Math.min(from, to)}%`);
    bar.setAttribute("width", from === to ? 1 : `${100 * Math.abs(to - from)}%`);
    bar.setAttribute("height", "100%");
    each.append(bar);
  }
}

// Returns a label and a text for each line or band of the plot at this position.
function readings(plot, fraction) {
  if (!plot.dataset.lines) return spanTexts(plot, fraction);
  plot.lines ??= JSON.parse(plot.dataset.lines);
  const time = timeAt(plot, fraction);
  const distance = (point) => Math.abs(point[0] - time);
  return plot.lines.map(([label, points]) => {
    const near = points.filter((p) => distance(p) <= plot.closest(".charts").dataset.reach);
    const [nearest] = near.sort((a, b) => distance(a) - distance(b));
    return [label, nearest ? `${Number(nearest[1].toFixed(1))} ${plot.dataset.unit}` : "no data"];
  });
}

function spanTexts(plot, fraction) {
  const size = (span, name) => parseFloat(span.getAttribute(name)) / 100;
  const isAtCursor = (span) =>
    size(span, "x") <= fraction && fraction <= size(span, "x") + size(span, "width");
  return [...plot.querySelectorAll(".span")]
    .filter(isAtCursor)
    .map((span) => [span.dataset.label, span.dataset.text]);
}

// Shows the values at a position. `from` is the other end of a selected time.
function showValues(plot, fraction, from = fraction) {
  drawCursor(plot, from, fraction);
  Object.assign(plot, { fraction, from });
  const form = { dateStyle: "medium", timeStyle: "long", timeZone: main.dataset.zone || undefined };
  // A screen reader tells of changes only if the element stays.
  const readout =
    document.querySelector(".readout") ??
    Object.assign(element("div", ""), { className: "readout", role: "status" });
  const time = new Date(1000 * timeAt(plot, fraction));
  readout.replaceChildren(element("time", time.toLocaleString([], form)));
  for (const [label, text] of readings(plot, fraction)) {
    readout.append(element("span", label), element("b", text));
  }
  const charts = plot.closest(".charts");
  if (readout.parentNode !== charts) charts.append(readout);
  const [box, around] = [plot, charts].map((each) => each.getBoundingClientRect());
  const x = box.left - around.left + fraction * box.width;
  const left = fraction < 0.5 ? x + 12 : x - 12 - readout.offsetWidth;
  readout.style.left = `${Math.max(0, Math.min(left, charts.clientWidth - readout.offsetWidth))}px`;
  readout.style.top = `${box.top - around.top}px`;
}

function zoom(plot, ...fractions) {
  const [start, end] = fractions.map((fraction) => timeAt(plot, fraction)).sort((a, b) => a - b);
  const text = (seconds) => new Date(1000 * seconds).toISOString().replace(/\.\d+/, "");
  const address = new URL(location.href);
  address.searchParams.delete("period");
  address.searchParams.set("since", text(start));
  address.searchParams.set("until", text(Math.max(end, start + MIN_ZOOM_SECONDS)));
  location.assign(address);
}

document.addEventListener("pointerdown", (event) => {
  const plot = event.target.closest(".plot");
  if (!plot) return clearCursor();
  showValues(plot, fractionAt(plot, event.clientX));
  if (event.button === 0 && plot.closest(".zoomable")) drag = { plot, x: event.clientX };
});

document.addEventListener("pointermove", (event) => {
  const plot = drag?.plot ?? event.target.closest?.(".plot");
  if (!plot) return clearCursor();
  const fraction = fractionAt(plot, event.clientX);
  const isDragging = drag && Math.abs(event.clientX - drag.x) >= MIN_DRAG_PIXELS;
  showValues(plot, fraction, isDragging ? fractionAt(plot, drag.x) : fraction);
});

document.addEventListener("pointerup", (event) => {
  if (drag && Math.abs(event.clientX - drag.x) >= MIN_DRAG_PIXELS) {
    zoom(drag.plot, fractionAt(drag.plot, drag.x), fractionAt(drag.plot, event.clientX));
  }
  drag = null;
});

document.addEventListener("pointercancel", () => (drag = null));

document.addEventListener("focusin", ({ target }) => {
  if (target.matches(".plot:focus-visible")) showValues(target, target.fraction ?? 1);
});

document.addEventListener("keydown", (event) => {
  const plot = event.target.closest?.(".plot");
  const step = !event.altKey && !event.metaKey && KEY_STEPS[event.key]; // those mean Back and Forward
  if (plot && step) {
    event.preventDefault();
    const fraction = Math.min(1, Math.max(0, (plot.fraction ?? 1) + step));
    const selects = event.shiftKey && plot.closest(".zoomable");
    showValues(plot, fraction, selects ? plot.from : fraction);
  } else if (event.key === "Enter" && plot && document.querySelector(".cursor.range")) {
    zoom(plot, plot.from, plot.fraction);
  } else if (event.key === "Escape" || event.key === "Tab") {
    drag = null;
    clearCursor();
  }
});
