"use strict";

for (const link of document.querySelectorAll('figure a[download$=".svg"]')) {
  link.href = link.closest("figure").querySelector("img").src;
}

// Everything from the data goes in as text, never as markup.
function add(parent, tag, attributes = {}, text = "") {
  const drawn = tag === "svg" || parent instanceof SVGElement;
  const element = drawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

const percent = (millionths) => `${Number((millionths / 1e4).toPrecision(3))}%`;

// Shares of the valid answers come in. With a valid mass below 1 they are drawn as shares of all
// replies, so that the bar of other replies is on the same scale.
function drawBars(svg, options, shares, sharesOutlined, ends, validMass) {
  const [values, outline, lower, upper = []] = [shares, sharesOutlined, ...ends].map((list) => list.map((share) => share * validMass));
  const other = 1e6 * (1 - validMass);
  const long = options.some((option) => option.length > Math.max(5, 110 / options.length));
  const [left, right, top, floor] = [56, other ? 810 : 900, 10, 270];
  svg.setAttribute("viewBox", `0 0 910 ${floor + (long ? 85 : 28)}`);
  const uniform = (1e6 * validMass) / options.length;
  const highest = [...values, ...outline, ...upper, other].reduce((a, b) => Math.max(a, b), uniform) * 1.05;
  const step = (right - left) / options.length;
  const y = (value) => floor - ((floor - top) * value) / highest;
  const rule = (value, style) => add(svg, "line", { x1: left, x2: right, y1: y(value), y2: y(value), ...style });
  const label = { "font-size": 12, fill: "#59616c" };

  const power = 10 ** Math.floor(Math.log10(highest / 5));
  const tick = [1, 2, 5, 10].map((k) => k * power).find((size) => highest / size <= 6);
  for (let value = 0; value <= highest; value += tick) {
    rule(value, { stroke: "#e6e9ed", x2: 900 });
    add(svg, "text", { x: left - 6, y: y(value) + 4, "text-anchor": "end", ...label }, percent(value));
  }
  const every = long ? Math.ceil(options.length / 60) : options.length <= 30 ? 1 : Math.ceil(options.length / 20);
  options.forEach((option, i) => {
    const x = left + step * i;
    const box = { x: x + step * 0.1, y: y(values[i]), width: Math.max(step * 0.8, 1), height: floor - y(values[i]) };
    add(add(svg, "rect", { ...box, fill: "#d55e00" }), "title", {}, `${option}: ${percent(shares[i])}${other ? ` of valid answers, ${percent(values[i])} of all replies` : ""}`);
    if (lower && (values[i] || options.length <= 120)) {
      add(svg, "line", { x1: x + step / 2, x2: x + step / 2, y1: y(lower[i]), y2: y(upper[i]), stroke: "#1c2128", opacity: 0.6 });
    }
    if ((i + 1) % every === 0) {
      const place = `translate(${x + step / 2} ${floor + 16})${long ? " rotate(-45)" : ""}`;
      add(svg, "text", { transform: place, "text-anchor": long ? "end" : "middle", ...label }, long ? option.slice(0, 18) : option);
    }
  });
  if (other) {
    const box = { x: right + 25, y: y(other), width: 45, height: floor - y(other) };
    add(add(svg, "rect", { ...box, fill: "#8c959f", class: "other" }), "title", {}, `other replies: ${percent(other)}`);
    add(svg, "text", { x: right + 47, y: floor + 16, "text-anchor": "middle", ...label }, "other replies");
  }
  const steps = outline.map((value, i) => `${i ? "L" : "M"}${left + step * i} ${y(value)}h${step}`);
  add(svg, "path", { d: steps.join(""), fill: "none", stroke: "#0072b2", "stroke-width": 1.5 });
  rule(uniform, { stroke: "#1c2128", "stroke-dasharray": "5 4" });
}

function explore(root) {
  const data = JSON.parse(root.querySelector("script").textContent);
  const controls = add(root, "div", { class: "selectors" });
  const [settings, ...selectors] = [...data.selectors, "decoding"]
    .map((name) => add(add(controls, "label", {}, name), "select", { "aria-label": name }))
    .reverse();
  selectors.reverse();
  data.settings.forEach((name, i) => settings.add(new Option(name, i, false, i === data.start[1])));
  settings.parentElement.hidden = data.settings.length === 1 && !data.settings[0];
  const validOnly = add(add(controls, "label", {}, "valid answers only"), "input", { type: "checkbox" });
  const result = add(root, "div", { "aria-live": "polite" });

  // Each selector offers only what exists under the choices to its left.
  function show(wanted) {
    let views = data.views;
    selectors.forEach((select, level) => {
      const values = [...new Set(views.map((view) => view.at[level]))];
      const chosen = values.includes(wanted[level]) ? wanted[level] : values[0];
      select.replaceChildren(...values.map((value) => new Option(value, value, false, value === chosen)));
      views = views.filter((view) => view.at[level] === chosen);
    });
    const [view] = views;
    const row = view.rows[settings.value];
    const flag = data.flags[view.flags[settings.value]];
    result.replaceChildren();
    if (flag) add(result, "p", { class: "caution" }, flag);
    const [line, validMass, values, ...ends] = row;
    const drawnMass = validOnly.checked ? 1 : (validMass ?? 1);
    add(result, "p", { class: "caption" }, line);
    if (values) {
      const other = view.beside && data.views[view.beside[0]];
      const outline = view.target?.[settings.value] || (other && !other.flags[settings.value] && other.rows[settings.value][2]) || [];
      const svg = add(result, "svg", { role: "img", "aria-label": line });
      drawBars(svg, data.optionSets[view.options], values, outline, ends, drawnMass);
      const key = [`Bars are shares of ${drawnMass < 1 ? "all replies" : "the valid answers"}.`, "The dashed line is uniform."];
      if (outline.length) key.push(`The blue line is ${view.target ? "the target" : view.beside[1]}.`);
      if (ends.length) key.push("Whiskers are 95% intervals for a sample, and otherwise bounds.");
      add(result, "p", { class: "aside" }, key.join(" "));
    }
    if (view.prompt) add(result, "pre", {}, view.prompt);
  }
  controls.addEventListener("change", () => show(selectors.map((select) => select.value)));
  show(data.views[data.start[0]].at);
}

document.querySelectorAll(".explorer").forEach(explore);
