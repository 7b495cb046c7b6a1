// Adds refresh, hover and zoom. The pages work without it.
"use strict";

const TIMEOUT_MS = 70000;
const LATE_MS = 15000;
const LEAST_DRAG_PIXELS = 8;
const LEAST_ZOOM_SECONDS = 60;
const main = document.querySelector("main");
const offline = document.getElementById("offline");
let timer, drag;

// Refresh

function schedule() {
  clearTimeout(timer);
  if (main.dataset.refresh) timer = setTimeout(refresh, 1000 * main.dataset.refresh);
}

async function refresh() {
  if (document.hidden) return;
  const late = setTimeout(warnOfAge, LATE_MS);
  try {
    const address = location.origin + location.pathname + location.search; // with no login
    const reply = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS) });
    const page = new DOMParser().parseFromString(await reply.text(), "text/html");
    if (reply.status === 429 || !page.querySelector("main.gpumon")) throw new Error("no page");
    show(page);
    offline.hidden = true;
  } catch {
    warnOfAge();
  }
  clearTimeout(late);
  schedule();
}

function warnOfAge() {
  const time = document.querySelector("footer time").textContent;
  offline.textContent = `gpumon does not answer. This page shows how things were at ${time}.`;
  offline.hidden = false;
}

function show(page) {
  // The time in the footer must stay with the content that it belongs to.
  if (isInUse(document.getElementById("content"))) return;
  for (const part of document.querySelectorAll(".live")) {
    const fresh = page.getElementById(part.id);
    if (!isInUse(part) && part.innerHTML !== fresh.innerHTML) replace(part, fresh);
  }
  document.title = page.title;
  Object.assign(main.dataset, page.querySelector("main").dataset);
}

function isInUse(part) {
  const isEdited = (input) =>
    input.value !== input.defaultValue || input.checked !== input.defaultChecked;
  return (
    Boolean(part.querySelector(":is(input, select, .plot):focus-visible")) ||
    [...part.querySelectorAll("input")].some(isEdited) ||
    [...part.querySelectorAll("option")].some((o) => o.index && o.selected && !o.defaultSelected) ||
    Boolean(drag && part.contains(drag.plot))
  );
}

function replace(part, fresh) {
  const stops = () => [...part.querySelectorAll("a, button, [tabindex]")];
  const tables = () => [...part.querySelectorAll(".table")];
  const focused = stops().indexOf(document.activeElement);
  const scrolled = tables().map((table) => table.scrollLeft);
  part.replaceChildren(...fresh.childNodes);
  stops()[focused]?.focus({ preventScroll: true });
  tables().forEach((table, number) => (table.scrollLeft = scrolled[number] ?? 0));
}

// Hover and zoom. A place on the time axis is a share, from 0 to 1.

function shareAt(plot, x) {
  const box = plot.getBoundingClientRect();
  return Math.min(1, Math.max(0, (x - box.left) / box.width));
}

function timeAt(plot, share) {
  const { start, end } = plot.closest(".charts").dataset;
  return Number(start) + share * (end - start);
}

function clear() {
  document.querySelectorAll(".cursor, .readout").forEach((each) => each.remove());
}

function drawCursor(plot, from, to = from) {
  clear();
  for (const each of plot.closest(".charts").querySelectorAll(".plot")) {
    const bar = document.createElementNS(each.namespaceURI, "rect");
    bar.setAttribute("class", from === to ? "cursor" : "cursor range");
    bar.setAttribute("x", `${100 * Math.min(from, to)}%`);
    bar.setAttribute("width", from === to ? 1 : `${100 * Math.abs(to - from)}%`);
    bar.setAttribute("height", "100%");
    each.append(bar);
  }
}

function element(name, text) {
  return Object.assign(document.createElement(name), { textContent: text });
}

function readings(plot, share) {
  if (!plot.dataset.lines) return spanTexts(plot, share);
  plot.lines ??= JSON.parse(plot.dataset.lines);
  const time = timeAt(plot, share);
  const distance = (point) => Math.abs(point[0] - time);
  return plot.lines.map(([label, points]) => {
    const near = points.filter((p) => distance(p) <= plot.closest(".charts").dataset.reach);
    const [nearest] = near.sort((a, b) => distance(a) - distance(b));
    return [label, nearest ? `${Number(nearest[1].toFixed(1))} ${plot.dataset.unit}` : "no data"];
  });
}

function spanTexts(plot, share) {
  const part = (span, name) => parseFloat(span.getAttribute(name)) / 100;
  return [...plot.querySelectorAll(".span")]
    .filter((span) => part(span, "x") <= share && share <= part(span, "x") + part(span, "width"))
    .map((span) => span.querySelector("title").textContent.split(/: (.*)/, 2));
}

function showValues(plot, share) {
  drawCursor(plot, share);
  plot.share = share;
  const form = { dateStyle: "medium", timeStyle: "long", timeZone: main.dataset.zone || undefined };
  const readout = Object.assign(element("div", ""), { className: "readout", role: "status" });
  readout.append(element("time", new Date(1000 * timeAt(plot, share)).toLocaleString([], form)));
  for (const [label, text] of readings(plot, share)) {
    readout.append(element("span", label), element("b", text));
  }
  const charts = plot.closest(".charts");
  charts.append(readout);
  const [box, around] = [plot, charts].map((each) => each.getBoundingClientRect());
  const x = box.left - around.left + share * box.width;
  const left = share < 0.5 ? x + 12 : x - 12 - readout.offsetWidth;
  readout.style.left = `${Math.max(0, Math.min(left, around.width - readout.offsetWidth))}px`;
  readout.style.top = `${box.top - around.top}px`;
}

function zoom(plot, ...shares) {
  const [start, end] = shares.map((share) => timeAt(plot, share)).sort((a, b) => a - b);
  const text = (seconds) => new Date(1000 * seconds).toISOString().replace(/\.\d+/, "");
  const address = new URL(location.href);
  address.searchParams.set("since", text(start));
  address.searchParams.set("until", text(Math.max(end, start + LEAST_ZOOM_SECONDS)));
  location.assign(address);
}

document.addEventListener("pointerdown", (event) => {
  const plot = event.target.closest(".plot");
  if (!plot) return clear();
  showValues(plot, shareAt(plot, event.clientX));
  if (event.button === 0 && plot.closest(".zoomable")) drag = { plot, x: event.clientX };
});

document.addEventListener("pointermove", (event) => {
  const plot = drag?.plot ?? event.target.closest?.(".plot");
  if (!plot) return clear();
  const share = shareAt(plot, event.clientX);
  if (drag && Math.abs(event.clientX - drag.x) >= LEAST_DRAG_PIXELS) {
    drawCursor(plot, shareAt(plot, drag.x), share);
  } else {
    showValues(plot, share);
  }
});

document.addEventListener("pointerup", (event) => {
  if (drag && Math.abs(event.clientX - drag.x) >= LEAST_DRAG_PIXELS) {
    zoom(drag.plot, shareAt(drag.plot, drag.x), shareAt(drag.plot, event.clientX));
  }
  drag = null;
});

document.addEventListener("pointercancel", () => (drag = null));

document.addEventListener("keydown", (event) => {
  const plot = event.target.closest?.(".plot");
  const step = { ArrowLeft: -0.01, ArrowRight: 0.01 }[event.key];
  if (plot && step) {
    event.preventDefault();
    showValues(plot, Math.min(1, Math.max(0, (plot.share ?? 1) + step)));
  } else if (event.key === "Escape" || event.key === "Tab") {
    drag = null;
    clear();
  }
});

// The start

document.documentElement.classList.add("has-script");
document.addEventListener("visibilitychange", () => main.dataset.refresh && refresh());
const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
const hadZone = document.cookie.split("; ").includes(`gpumon_zone=${zone}`);
document.cookie = `gpumon_zone=${zone}; max-age=31536000; samesite=lax`;
if (hadZone) schedule();
else refresh();
