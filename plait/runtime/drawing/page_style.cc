#include "plait/runtime/drawing/writers.h"

namespace plait::drawing {

std::string_view page_style() {
  return R"css(
* { box-sizing: border-box; }
body {
  margin: 0; height: 100vh; display: flex; flex-direction: column; overflow: hidden;
  font: 13px/1.45 system-ui, sans-serif; color: #1e293b; background: #fff;
}
header {
  display: flex; flex-wrap: wrap; gap: 6px 16px; align-items: center; padding: 8px 14px;
  border-bottom: 1px solid #dbe2ea;
}
#about { flex: 1; min-width: 200px; }
h1, h2 { margin: 0; font-size: 15px; overflow-wrap: anywhere; }
h3 { margin: 14px 0 4px; font-size: 12px; color: #5b687b; }
p { margin: 0; color: #5b687b; }
#controls { display: flex; gap: 4px; align-items: center; }
#controls input, #controls button {
  height: 30px; padding: 0 10px; border: 1px solid #c3ccd8; border-radius: 6px; font: inherit;
  color: inherit; background: #fff;
}
#search { width: min(320px, 36vw); }
#count { min-width: 84px; text-align: center; color: #5b687b; }
button { cursor: pointer; }
#controls button:hover, #details button:hover { background: #eef2f6; }
#out { margin-left: 10px; }

main { flex: 1; display: flex; min-height: 0; }
#view { flex: 1; min-width: 0; position: relative; background: #fcfdfe; }
#graph { position: absolute; width: 100%; height: 100%; cursor: grab; touch-action: none; user-select: none; }
#legend {
  position: absolute; left: 8px; bottom: 8px; box-sizing: content-box; padding: 2px 10px;
  border: 1px solid #dbe2ea; border-radius: 6px; background: #fff; pointer-events: none;
}
#map { flex: none; width: 84px; height: 100%; border-left: 1px solid #dbe2ea; cursor: pointer; touch-action: none; }
#details { flex: none; width: min(380px, 32vw); padding: 12px 14px; overflow: auto; border-left: 1px solid #dbe2ea; }
#details p { margin-bottom: 8px; }
dl { display: grid; grid-template-columns: fit-content(30%) minmax(0, 1fr); gap: 4px 12px; margin: 10px 0 0; }
dt { color: #5b687b; font-size: 12px; }
dd, pre, #details button {
  margin: 0; font: 11.5px/1.5 Menlo, 'DejaVu Sans Mono', 'Source Code Pro', Consolas, monospace; color: inherit;
  white-space: pre-wrap; overflow-wrap: anywhere;
}
pre { padding: 8px; white-space: pre; overflow: auto; background: #f8fafc; }
#details button { display: block; width: 100%; padding: 2px 4px; border: 0; text-align: left; color: #1d4f96; background: none; }
footer { flex: none; max-height: 40vh; padding: 4px 14px 0; overflow: auto; border-top: 1px solid #dbe2ea; }
#arena { display: block; width: 100%; overflow: visible; cursor: pointer; }
#cursor { fill: #f59e0b; opacity: .25; }
#cursor, #arena .live { pointer-events: none; }

#scene .box { cursor: pointer; }
#scene.distant text, #scene.distant rect.chip, #scene.distant .tip { display: none; }
#scene.distant .wire, #scene.distant .outline { vector-effect: non-scaling-stroke; stroke-width: .5; }
#scene.searching .box:not(.match, .chosen, .control), #scene.searching .edge:not(.near) { opacity: .5; }
#scene .box:hover .outline { stroke-width: 2; }
#scene .box.match .ground { fill: #fffbe0; }
#scene .box.match .outline, #scene .box.near .outline { stroke: #f0b429; stroke-width: 2; }
#scene .box.chosen .outline { stroke: #ea7c0b; stroke-width: 3.5; }
#scene .edge.near .wire { stroke-width: 2.6; }
#scene .edge.near.data .wire { stroke: #ea7c0b; }
#scene .edge.near.data .tip { fill: #ea7c0b; }
#arena .block:hover .bytes { stroke-width: 2; }
#arena .block.near .bytes { fill: #fcd34d; stroke: #b45309; stroke-width: 1; }
)css";
}

}  // namespace plait::drawing
