// Measures a page as the browser has laid it out. Each check returns a list of problems.
(() => {
  const MIN_TARGET_PIXELS = 24;
  const CONTROLS = "a[href], button, input:not([type=hidden]), select, summary, [tabindex]";
  const PHONE_PIXELS = 400;
  // These shorten a label. A readout, a table or a linked page has all of it.
  const MAY_SHORTEN = ".span, .flames svg, .compact small, .tile .owner a, .one-line";
  const MARKS = ".line, .span rect, .span line, .mark line, .meter rect, .cause-bars rect, .flames rect";

  const style = getComputedStyle;
  const all = (selector) => [...document.querySelectorAll(selector)].filter(isShown);
  const isShown = (each) => each.checkVisibility() && !each.closest("defs, .skip:not(:focus)");
  const name = (each) =>
    `${each.localName}.${each.classList} "${(each.textContent || each.name || "").trim().slice(0, 40)}"`;
  const unique = (problems) => [...new Set(problems)];
  const overlap = (a, b) =>
    Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0.5 &&
    Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 0.5;

  function* ancestors(each) {
    for (; each; each = each.parentElement) yield each;
  }

  function* texts() {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    for (let node; (node = walker.nextNode()); ) {
      if (node.data.trim() && isShown(node.parentElement)) yield node;
    }
  }

  function boxes(node, start = 0, end = node.length) {
    const range = new Range();
    range.setStart(node, start);
    range.setEnd(node, end);
    return [...range.getClientRects()].filter((box) => box.width);
  }

  // Text that is cut off

  function* cutOff() {
    const width = document.documentElement.clientWidth;
    if (document.documentElement.scrollWidth > width) yield "the page scrolls sideways";
    const mayScroll = width > PHONE_PIXELS ? ".table" : ".heat"; // a heat map needs both dimensions
    for (const node of texts()) {
      const parent = node.parentElement;
      if (parent.closest(`${mayScroll}, ${MAY_SHORTEN}`)) continue;
      const frames = [...ancestors(parent)]
        .filter((each) => style(each).overflowX !== "visible" || style(each).borderRightWidth !== "0px")
        .map((each) => each.getBoundingClientRect());
      const fits = (box) =>
        [{ left: 0, right: width }, ...frames].every((f) => box.left > f.left - 1 && box.right < f.right + 1);
      if (!boxes(node).every(fits)) yield `cut off: ${name(parent)}`;
      for (const { 0: word, index } of node.data.matchAll(/(?<!\S)[\d.,:]{2,9}(?!\S)/g)) {
        if (boxes(node, index, index + word.length)[1]) yield `${word} is on two lines: ${name(parent)}`;
      }
    }
    for (const field of all("input[name]")) {
      if (field.scrollWidth > field.clientWidth + 1) yield `cut off: the value of ${name(field)}`;
    }
    for (const plot of all(".plot")) {
      const labels = [...plot.querySelectorAll(":scope > text")].filter(isShown);
      const places = labels.map((label) => label.getBoundingClientRect());
      for (const [number, label] of labels.entries()) {
        if (places.slice(0, number).some((other) => overlap(other, places[number]))) {
          yield `covers another label: ${name(label)}`;
        }
      }
      if (!labels.some((label) => label.matches(".tick"))) yield "a chart shows no time";
    }
  }

  function* smallerThan(pixels) {
    for (const each of [...[...texts()].map((node) => node.parentElement), ...all("input:not([type=checkbox]), select")]) {
      if (parseFloat(style(each).fontSize) < pixels) yield `does not grow: ${name(each)}`;
    }
  }

  // Contrast, by the formula of WCAG

  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const luminances = new Map();

  // A layer is a colour and its opacity. The first one is at the bottom.
  function luminance(layers) {
    const key = String(layers);
    if (!luminances.has(key)) {
      for (const [fillStyle, globalAlpha] of [["white", 1], ...layers]) {
        Object.assign(canvas, { fillStyle, globalAlpha }).fillRect(0, 0, 1, 1);
      }
      const linear = (value) => (value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4);
      const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((v) => linear(v / 255));
      luminances.set(key, 0.2126 * red + 0.7152 * green + 0.0722 * blue);
    }
    return luminances.get(key);
  }

  function paint(each, property) {
    const colour = style(each)[property];
    const opacity = [...ancestors(each)].reduce((product, a) => product * style(a).opacity, 1);
    const own = style(each)[`${property}Opacity`] ?? 1;
    return /^(none|url)/.test(colour) ? ["transparent", 0] : [colour, opacity * own];
  }

  function background(each) {
    const layers = [...ancestors(each)].reverse().map((a) => paint(a, "backgroundColor"));
    if (each.matches("rect + text")) layers.push(paint(each.previousElementSibling, "fill"));
    if (each.matches(".head + text")) layers.push(paint(each.previousElementSibling, "stroke"));
    return layers;
  }

  function ratio(layer, below) {
    const pair = [luminance([...below, layer]), luminance(below)];
    return (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
  }

  function* lowContrast() {
    const below = (least, value, each) => (value < least ? [`${value.toFixed(2)}: ${name(each)}`] : []);
    for (const each of new Set([...texts()].map((node) => node.parentElement))) {
      const ink = paint(each, each instanceof SVGElement ? "fill" : "color");
      yield* below(4.5, ratio(ink, background(each)), each);
    }
    for (const field of all("input:not([type=checkbox]), select")) {
      yield* below(3, ratio(paint(field, "borderTopColor"), background(field.parentElement)), field);
      if (field.placeholder) yield* below(4.5, ratio([style(field, "::placeholder").color, 1], background(field)), field);
    }
    for (const mark of all(MARKS)) {
      const parts = mark.matches("rect") ? ["fill", "stroke"] : ["stroke"];
      yield* below(3, Math.max(...parts.map((part) => ratio(paint(mark, part), background(mark)))), mark.parentElement);
    }
  }

  function* colourAlone() {
    for (const legend of all(".legend")) {
      const dashes = [...legend.querySelectorAll(".line")].slice(0, 8).map((line) => style(line).strokeDasharray);
      if (new Set(dashes).size < dashes.length) yield `lines differ by colour alone: ${name(legend)}`;
    }
    for (const link of all("a").filter(isInSentence)) {
      if (style(link).textDecorationLine === "none") yield `a link differs by colour alone: ${name(link)}`;
    }
  }

  // Touch and keyboard

  function isInSentence(each) {
    const isText = (node) => node.nodeType === Node.TEXT_NODE && node.data.trim();
    return style(each).display === "inline" && [...each.parentElement.childNodes].some(isText);
  }

  function* smallTargets() {
    for (const each of all(CONTROLS).filter((each) => !isInSentence(each))) {
      const { width, height } = (each.closest("label") ?? each).getBoundingClientRect();
      if (Math.min(width, height) < MIN_TARGET_PIXELS - 0.1) {
        yield `${Math.round(width)} x ${Math.round(height)}: ${name(each)}`;
      }
    }
  }

  // Without a positive tabindex, Tab follows the order of the document.
  function* keyboardProblems() {
    for (const each of all("main *").filter((each) => /auto|scroll/.test(style(each).overflowX))) {
      const scrolls = each.scrollWidth > each.clientWidth;
      if (scrolls && !each.matches(CONTROLS) && !each.querySelector(CONTROLS)) yield `no key scrolls ${name(each)}`;
    }
    for (const plot of all("[data-start] .plot:not([tabindex])")) yield `no key reads ${name(plot.parentElement)}`;
    for (const each of all(CONTROLS)) {
      if (each.tabIndex !== 0) yield `out of the tab order: ${name(each)}`;
      if (!(each.ariaLabel || each.labels?.length || each.textContent.trim())) yield `no name: ${name(each)}`;
      each.focus({ focusVisible: true, preventScroll: true });
      const { outlineStyle, outlineColor } = style(each);
      if (outlineStyle === "none" || ratio([outlineColor, 1], background(each.parentElement)) < 3) {
        yield `no visible focus: ${name(each)}`;
      }
    }
    document.activeElement.blur();
  }

  window.controls = () => [...document.querySelectorAll(CONTROLS)].filter((each) => each.checkVisibility());

  function* wrongFocus(number) {
    const wanted = controls()[number];
    const box = wanted.getClientRects()[0];
    const middle = (Math.max(0, box.top) + Math.min(innerHeight, box.bottom)) / 2;
    if (document.activeElement !== wanted) yield `Tab passes over ${name(wanted)}`;
    if (!wanted.contains(document.elementFromPoint(box.left + box.width / 2, middle))) yield `covered: ${name(wanted)}`;
  }

  const checks = { cutOff, smallerThan, lowContrast, colourAlone, smallTargets, keyboardProblems, wrongFocus };
  window.measure = (check, value) => unique(checks[check](value));
})();
