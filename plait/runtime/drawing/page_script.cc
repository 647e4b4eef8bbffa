#include "plait/runtime/drawing/writers.h"

namespace plait::drawing {

std::string_view page_script() {
  return R"js(
'use strict';
const byId = id => document.getElementById(id);
const data = JSON.parse(byId('data').textContent);
const [graph, scene, map, details, search, arena] =
    ['graph', 'scene', 'map', 'details', 'search', 'arena'].map(byId);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

const boxes = data.boxes.map(box => ({...box, entering: [], leaving: [], blocks: []}));
for (const element of scene.querySelectorAll('.box')) boxes[element.dataset.box].element = element;
const edges = data.edges.map(
    ([from, to, kind, value]) => ({from: boxes[from], to: boxes[to], kind, value}));
for (const element of scene.querySelectorAll('.edge'))
  edges[element.dataset.edge].element = element;
for (const edge of edges) {
  edge.from.leaving.push(edge);
  edge.to.entering.push(edge);
}
const blockElements = document.querySelectorAll('.block');
const blocks = data.lanes.flat().map(
    (users, i) => ({users: users.map(user => boxes[user]), element: blockElements[i]}));
for (const block of blocks) block.users.forEach(user => user.blocks.push(block));

let chosen = null, marked = [], matches = [], position = -1;

// The view: a point of the scene appears at `scale` times itself, plus (x, y).

const MARGIN = 24, MOST_SCALE = 3;
const view = {x: 0, y: 0, scale: 1};
const port = () => graph.getBoundingClientRect();
const fittingScale = () => clamp(Math.min((port().width - 2 * MARGIN) / data.width,
                                          (port().height - 2 * MARGIN) / data.height), 1e-5, 1);

// Some of the graph always stays in sight.
function moveTo(x, y, scale) {
  const {width, height} = port();
  view.scale = scale;
  view.x = clamp(x, width / 4 - data.width * scale, width * 3 / 4);
  view.y = clamp(y, height / 4 - data.height * scale, height * 3 / 4);
  scene.setAttribute('transform', `translate(${view.x} ${view.y}) scale(${scale})`);
  scene.classList.toggle('distant', scale < 0.25);
  paintMap();
}

function centre(x, y, scale) {
  moveTo(port().width / 2 - x * scale, port().height / 2 - y * scale, scale);
}

function zoom(factor, x = port().width / 2, y = port().height / 2) {
  const scale = clamp(view.scale * factor, Math.min(fittingScale(), 0.2), MOST_SCALE);
  const ratio = scale / view.scale;
  moveTo(x - (x - view.x) * ratio, y - (y - view.y) * ratio, scale);
}

function reveal(box) {
  const [x, y, width, height] = box.place, scale = view.scale < 0.6 ? 1 : view.scale;
  centre(x + width / 2, y + Math.min(height / 2, port().height / 3 / scale), scale);
}

// All of a small graph, and the top of a large one at a size that can be read.
function start() {
  if (fittingScale() >= 0.7) return centre(data.width / 2, data.height / 2, fittingScale());
  const across = (port().width - 2 * MARGIN) / data.width, scale = clamp(across, 0.8, 1);
  const [x, , width] = boxes.reduce((a, b) => b.place[1] < a.place[1] ? b : a).place;
  const middle = across >= scale ? data.width / 2 : x + width / 2;
  moveTo(port().width / 2 - middle * scale, MARGIN, scale);
}

function fit() {
  if (view.scale !== fittingScale()) return centre(data.width / 2, data.height / 2, fittingScale());
  if (chosen) reveal(chosen); else start();
}

// The map squeezes the whole graph into its area, and marks the view and the matches.

const picture = document.createElement('canvas');
const mapScale = () => [(map.width - 12) / data.width, (map.height - 12) / data.height]
    .map(scale => Math.min(scale, 0.12 * devicePixelRatio));
const mapLeft = () => (map.width - data.width * mapScale()[0]) / 2;

function onMap([x, y, width, height], least) {
  const [across, down] = mapScale();
  return [mapLeft() + x * across, 6 + y * down,
          Math.max(width * across, least), Math.max(height * down, least)];
}

function drawMap() {
  picture.width = map.width = Math.max(1, map.clientWidth * devicePixelRatio);
  picture.height = map.height = Math.max(1, map.clientHeight * devicePixelRatio);
  const pen = picture.getContext('2d');
  const fill = (some, colour, least) => some.forEach(box => {
    pen.fillStyle = colour ?? box.colour;
    pen.fillRect(...onMap(box.place, least));
  });
  const holdsOthers = box => box.element.classList.contains('control');
  fill(boxes.filter(holdsOthers), '#eef2f6', 1);
  fill(boxes.filter(box => !holdsOthers(box)), null, 0.7);
  fill(matches, '#f0a000', 3);
}

function paintMap() {
  const pen = map.getContext('2d');
  pen.clearRect(0, 0, map.width, map.height);
  pen.drawImage(picture, 0, 0);
  const seen = [-view.x, -view.y, port().width, port().height].map(size => size / view.scale);
  const [x, y, width, height] = onMap(seen, 3);
  const left = Math.max(x, 1), across = Math.min(x + width, map.width - 1) - left;
  pen.fillStyle = '#0f172a14';
  pen.fillRect(left, y, across, height);
  pen.strokeStyle = '#64748b';
  pen.strokeRect(left, y, across, height);
}

function followOnMap(event) {
  if (!(event.buttons & 1)) return;
  const [across, down] = mapScale();
  centre((event.offsetX * devicePixelRatio - mapLeft()) / across,
         (event.offsetY * devicePixelRatio - 6) / down, view.scale);
}

// Details.

function add(parent, tag, text = '') {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

function addLinks(heading, links) {
  const MOST = 100;
  if (links.length > 0) add(details, 'h3', heading);
  for (const [text, follow] of links.slice(0, MOST)) add(details, 'button', text).onclick = follow;
  if (links.length > MOST) add(details, 'p', `and ${links.length - MOST} more`);
}

function linkTo(box, text = '') {
  return [box.title + text, () => { choose(box); reveal(box); }];
}

// A far edge has no element.
function mark(name, things) {
  for (const {element} of things.filter(thing => thing.element)) {
    element.classList.add(name);
    marked.push(element);
  }
}

function clear() {
  for (const element of marked) element.classList.remove('chosen', 'near');
  marked = [];
  chosen = null;
  details.replaceChildren();
  byId('cursor')?.setAttribute('width', 0);
}

function showHelp() {
  clear();
  add(details, 'p', 'Click a box for its details' + (blocks.length ? ', or a buffer below.' : '.'));
  add(details, 'p', 'Drag or scroll to move. Pinch, or scroll with Ctrl held, to zoom.');
  add(details, 'p', 'Search finds the boxes that have all of your words. Enter goes to the next.');
}

function pointAt(step) {
  if (step < 0 || blocks.length === 0) return;
  byId('cursor').setAttribute('x', `${100 * step / data.steps}%`);
  byId('cursor').setAttribute('width', `${100 / data.steps}%`);
  const pane = arena.parentElement, x = arena.clientWidth * step / data.steps;
  if (x < pane.scrollLeft || x > pane.scrollLeft + pane.clientWidth - 40)
    pane.scrollLeft = x - pane.clientWidth / 2;
}

const describeBlock = block => block.element.querySelector('title').textContent;

function choose(box) {
  const HOW = {data: '', view: ', as an alias', write: ', in place', order: ', in order'};
  const carried = edge => ` · ${edge.value}${HOW[edge.kind]}`;
  clear();
  chosen = box;
  mark('chosen', [box]);
  mark('near', [...box.entering, ...box.leaving, ...box.blocks]);
  mark('near', [...box.entering.map(edge => edge.from), ...box.leaving.map(edge => edge.to)]);
  pointAt(box.step);
  add(details, 'h2', box.title);
  const list = add(details, 'dl');
  box.facts.forEach(([label, text], i) => {
    add(list, 'dt', label === box.facts[i - 1]?.[0] ? '' : label);
    add(list, 'dd', text);
  });
  addLinks('From', box.entering.map(edge => linkTo(edge.from, carried(edge))));
  addLinks('To', box.leaving.map(edge => linkTo(edge.to, carried(edge))));
  addLinks('Buffers', box.blocks.map(block => [describeBlock(block), () => chooseBlock(block)]));
  if (box.listing.length === 0) return;
  add(details, 'h3', 'Code');
  add(details, 'pre', box.listing.join('\n'));
}

function chooseBlock(block) {
  clear();
  mark('near', [block, ...block.users]);
  add(details, 'h2', 'buffer');
  for (const part of describeBlock(block).split(' · ')) add(details, 'dd', part);
  addLinks('Used by', block.users.map(user => linkTo(user)));
  if (block.users.length > 0) reveal(block.users[0]);
}

// Search.

function textOf(box) {
  box.text ??= [...box.element.querySelectorAll('text')].map(text => text.textContent)
      .concat(box.facts.map(fact => fact[1])).join('\n').toLowerCase();
  return box.text;
}

function find() {
  for (const box of matches) box.element.classList.remove('match');
  // A shape such as "[n, 4]" stays one word.
  const words = search.value.toLowerCase().split(/(?<!,) +/).filter(word => word);
  matches = boxes.filter(box => words.length && words.every(word => textOf(box).includes(word)));
  matches.sort((a, b) => a.place[1] - b.place[1] || a.place[0] - b.place[0]);
  for (const box of matches) box.element.classList.add('match');
  scene.classList.toggle('searching', matches.length > 0);
  byId('count').textContent = words.length ? 'no match' : '';
  position = -1;
  drawMap();
  paintMap();
  advance(1);
}

function advance(by) {
  if (matches.length === 0) return;
  position = (position + by + matches.length) % matches.length;
  byId('count').textContent = `${position + 1} of ${matches.length}`;
  choose(matches[position]);
  reveal(chosen);
}

// Input.

const pointers = new Map();
let travelled = 0;

graph.addEventListener('pointerdown', event => {
  pointers.set(event.pointerId, event);
  travelled = 0;
});
addEventListener('pointermove', event => {
  const before = pointers.get(event.pointerId);
  if (!before) return;
  pointers.set(event.pointerId, event);
  const x = event.clientX - before.clientX, y = event.clientY - before.clientY;
  travelled += Math.hypot(x, y);
  const other = [...pointers.values()].find(one => one !== event);
  if (!other) return moveTo(view.x + x, view.y + y, view.scale);
  const apart = one => Math.hypot(one.clientX - other.clientX, one.clientY - other.clientY) || 1;
  zoom(apart(event) / apart(before), other.clientX - port().x, other.clientY - port().y);
});
for (const end of ['pointerup', 'pointercancel'])
  addEventListener(end, event => pointers.delete(event.pointerId));
graph.addEventListener('click', event => {
  if (travelled > 4) return;
  const element = event.target.closest('.box');
  if (element) choose(boxes[element.dataset.box]); else showHelp();
});
graph.addEventListener('wheel', event => {
  event.preventDefault();
  const unit = event.deltaMode === 0 ? 1 : 24, x = event.deltaX * unit, y = event.deltaY * unit;
  if (event.ctrlKey || event.metaKey) {
    zoom(Math.exp(-clamp(y, -30, 30) / 120), event.clientX - port().x, event.clientY - port().y);
  } else if (event.shiftKey) {
    moveTo(view.x - x - y, view.y, view.scale);
  } else {
    moveTo(view.x - x, view.y - y, view.scale);
  }
}, {passive: false});
map.onpointerdown = map.onpointermove = followOnMap;

if (blocks.length > 0) {
  arena.style.minWidth = `${3 * data.steps}px`;
  arena.onclick = event => {
    const element = event.target.closest('.block');
    if (element) return chooseBlock(blocks.find(block => block.element === element));
    const {x, width} = arena.getBoundingClientRect();
    const step = clamp(Math.floor((event.clientX - x) / width * data.steps), 0, data.steps - 1);
    choose(boxes.find(box => box.step === step));
    reveal(chosen);
  };
}

search.oninput = find;
byId('next').onclick = () => advance(1);
byId('previous').onclick = () => advance(-1);
byId('in').onclick = () => zoom(1.4);
byId('out').onclick = () => zoom(1 / 1.4);
byId('fit').onclick = fit;

const pan = (x, y) => () => moveTo(view.x + x, view.y + y * port().height, view.scale);
const KEYS = {
  '/': () => { search.focus(); search.select(); }, '0': fit, Home: start,
  '+': byId('in').onclick, '=': byId('in').onclick, '-': byId('out').onclick,
  ArrowLeft: pan(80, 0), ArrowRight: pan(-80, 0), ArrowUp: pan(0, 0.1), ArrowDown: pan(0, -0.1),
  PageUp: pan(0, 0.8), PageDown: pan(0, -0.8),
};
addEventListener('keydown', event => {
  if (event.key === 'Escape') {
    search.value = '';
    search.blur();
    find();
    showHelp();
  } else if (event.target === search) {
    if (event.key === 'Enter') advance(event.shiftKey ? -1 : 1);
  } else if (event.key in KEYS && !event.ctrlKey && !event.metaKey && !event.altKey) {
    event.preventDefault();
    KEYS[event.key]();
  }
});

// In a notebook's frame, the page may have no size at first.
let started = false;
function resize() {
  drawMap();
  if (started) paintMap(); else start();
  started = port().height > 0;
}
addEventListener('resize', resize);
showHelp();
resize();
)js";
}

}  // namespace plait::drawing
