"""An SVG drawing, read back by an XML parser."""

import re
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

SVG = "{http://www.w3.org/2000/svg}"


def classes(element):
    return element.get("class", "").split()


@dataclass
class Box:
    kinds: list[str]
    texts: list[str]
    facts: list[str]
    bounds: tuple[float, float, float, float]  # Left, top, right, bottom.

    @property
    def title(self):
        return self.texts[0]

    def holds(self, points, margin=0.0):
        """For each point, whether it lies at least `margin` within."""
        return np.all(
            (points >= np.add(self.bounds[:2], margin))
            & (points <= np.subtract(self.bounds[2:], margin)),
            axis=-1,
        )


@dataclass
class Edge:
    kind: str
    points: np.ndarray  # Along it, to the tip of its arrow.


def _box(group):
    x, y = map(float, re.findall(r"[-\d.]+", group.get("transform")))
    outline = group.find(f"{SVG}rect[@class='outline']")
    bounds = (x, y, x + float(outline.get("width")), y + float(outline.get("height")))
    texts = [text.text for text in group.iter(f"{SVG}text")]
    return Box(classes(group), texts, group.find(f"{SVG}title").text.split("\n")[1:], bounds)


def _edge(group):
    wire, tip = (path.get("d") for path in group)
    t = np.linspace(0, 1, 12)[:, None]
    parts = []
    for command, text in re.findall(r"([MVC])([^MVC]+)", wire):
        numbers = np.array(text.split(), float)
        if command == "M":
            parts.append(numbers[None])
            continue
        a = parts[-1][-1]
        if command == "V":
            count = 2 + int(numbers[0] - a[1]) // 10
            parts.append(np.linspace(a, (a[0], numbers[0]), count))
        else:
            b, c, d = numbers.reshape(3, 2)
            parts.append((1 - t) ** 3 * a + 3 * t * (1 - t) * ((1 - t) * b + t * c) + t**3 * d)
    parts.append(np.array([tip[1:].split("l")[0].split()], float))
    return Edge(classes(group)[1], np.concatenate(parts))


class Picture:
    def __init__(self, subject, **options):
        self.root = ElementTree.fromstring(subject.draw(format="svg", **options).encode())
        self.width, self.height = float(self.root.get("width")), float(self.root.get("height"))
        self.boxes = [_box(group) for group in self.groups("box")]
        self.edges = [_edge(group) for group in self.groups("edge")]
        self.text = "\n".join(text.text for text in self.root.iter(f"{SVG}text"))

    def groups(self, name):
        return [group for group in self.root.iter(f"{SVG}g") if name in classes(group)]

    def of_kind(self, kind):
        return [box for box in self.boxes if kind in box.kinds]

    def ends(self, edge):
        """The boxes on whose bottom it starts and on whose top it ends."""

        def touching(point, side):
            (box,) = (
                box
                for box in self.boxes
                if abs(box.bounds[side] - point[1]) < 0.1 and box.holds(point, -0.1)
            )
            return box

        return touching(edge.points[0], 3), touching(edge.points[-1], 1)

    def links(self, kind):
        return {
            tuple(box.title for box in self.ends(edge)) for edge in self.edges if edge.kind == kind
        }
