//! Gives a ranked graph its coordinates, and draws its edges.

use super::ranking::{End, Link, Ranking};
use super::svg::{Point, Svg};

pub const EDGE_COLOR: &str = "#7b8794";
/// Between two boxes in a row, and half of it beside a passing edge.
const SPACE: f64 = 32.0;
const ROW_GAP: f64 = 22.0;

pub struct Placement {
    pub size: Point,
    /// The middle of the top of each vertex.
    pub tops: Vec<Point>,
    pub edges: Svg,
}

/// Vertices that stand in one straight line, and so move together.
struct Lines {
    /// For each vertex, the first of its line, and how far it is to the right of that.
    places: Vec<(usize, f64)>,
    /// For each line, those on its left and those on its right, with the least distance to each.
    beside: Vec<[Vec<(usize, f64)>; 2]>,
    /// For each line, those that it is linked to, and where it would be relative to each if the link were straight.
    linked: Vec<Vec<(usize, f64)>>,
}

impl Placement {
    pub fn new(sizes: Vec<Point>, edges: &[Link]) -> Self {
        let graph = Ranking::new(sizes, edges);
        let mut xs = Lines::new(&graph).positions();
        let reach = |side: f64| xs.iter().zip(&graph.sizes).map(move |(x, size)| x * side + size[0] / 2.0);
        let [left, right] = [-1.0, 1.0].map(|side| reach(side).reduce(f64::max).unwrap_or(0.0));
        xs.iter_mut().for_each(|x| *x += left);

        let mut tops: Vec<_> = xs.iter().map(|&x| [x, 0.0]).collect();
        let x = |end: End| xs[end.vertex] + f64::from(end.offset);
        let (mut bands, mut y, mut height) = (Vec::new(), 0.0, 0.0);
        for (row, links) in graph.rows.iter().zip(&graph.links) {
            let band = row.iter().map(|&vertex| graph.sizes[vertex][1]).fold(0.0, f64::max);
            row.iter().for_each(|&vertex| tops[vertex][1] = y + (band - graph.sizes[vertex][1]) / 2.0);
            let widest = links.iter().map(|&[upper, lower]| (x(upper) - x(lower)).abs()).fold(0.0, f64::max);
            height = y + band;
            y = height + ROW_GAP + (widest / 8.0).min(60.0);
            bands.push([height, y]);
        }

        let mut edges = Svg::default();
        for (links, gap) in graph.links.iter().zip(bands) {
            for link @ &[upper, lower] in links {
                let start = [x(upper), tops[upper.vertex][1] + graph.sizes[upper.vertex][1]];
                let [width, height] = graph.sizes[lower.vertex];
                // Several edges into one place land side by side, each toward its source.
                let crowded = links.iter().any(|other| other[1] == lower && other != link);
                let room = if crowded && lower.offset == 0 { (width * 0.3).min(60.0) } else { 0.0 };
                let end =
                    [x(lower) + ((start[0] - x(lower)) / 4.0).clamp(-room, room), tops[lower.vertex][1]];
                draw_edge(&mut edges, start, gap, end, height > 0.0);
            }
        }
        Self { size: [left + right, height], tops, edges }
    }
}

/// It bends only in the `gap` between two rows, where there are no boxes.
fn draw_edge(svg: &mut Svg, [x, y]: Point, [top, bottom]: [f64; 2], [to_x, to_y]: Point, arrow: bool) {
    let (bottom, end) = if arrow { (bottom - 7.0, to_y - 2.0) } else { (bottom, to_y) };
    let middle = (top + bottom) / 2.0;
    let bend = format_args!("C{x:.1} {middle:.1} {to_x:.1} {middle:.1} {to_x:.1} {bottom:.1}");
    svg.stroke(format_args!("M{x:.1} {y:.1}V{top:.1}{bend}V{end:.1}"), EDGE_COLOR, 1.4);
    if arrow {
        svg.element(format_args!(r#"<path d="M{to_x:.1} {to_y:.1}l-4 -7h8z" fill="{EDGE_COLOR}"/>"#));
    }
}

impl Lines {
    fn new(graph: &Ranking) -> Self {
        let count = graph.sizes.len();
        let aside = asides(graph);
        let mut places: Vec<_> = (0..count).map(|vertex| (vertex, 0.0)).collect();
        for [upper, lower] in graph.links.iter().flat_map(|links| straight(graph, links, &aside)) {
            let (line, x) = places[upper.vertex];
            places[lower.vertex] = (line, x + f64::from(upper.offset - lower.offset));
        }

        let (mut beside, mut linked) = (vec![[Vec::new(), Vec::new()]; count], vec![Vec::new(); count]);
        for pair in graph.rows.iter().flat_map(|row| row.windows(2)) {
            let [(left, left_x), (right, right_x)] = [places[pair[0]], places[pair[1]]];
            let room = |vertex: usize| {
                graph.sizes[vertex][0] + if vertex < graph.first_waypoint { SPACE } else { SPACE / 3.0 }
            };
            let distance = (room(pair[0]) + room(pair[1])) / 2.0 + left_x - right_x;
            beside[right][0].push((left, distance));
            beside[left][1].push((right, distance));
        }
        for ends in graph.links.iter().flatten() {
            let [(upper, upper_x), (lower, lower_x)] =
                ends.map(|end| (places[end.vertex].0, places[end.vertex].1 + f64::from(end.offset)));
            if upper != lower {
                linked[upper].push((lower, lower_x - upper_x));
                linked[lower].push((upper, upper_x - lower_x));
            }
        }
        Self { places, beside, linked }
    }

    /// Starts halfway between packing left and packing right, and lets each line drift toward its links.
    fn positions(&self) -> Vec<f64> {
        const ROUNDS: usize = 60;

        let (left, right) = (self.packed(0), self.packed(1));
        let mut xs: Vec<_> = left.iter().zip(right).map(|(left, right)| (left - right) / 2.0).collect();
        for _ in 0..ROUNDS {
            for (line, linked) in self.linked.iter().enumerate().filter(|(_, linked)| !linked.is_empty()) {
                let wanted =
                    linked.iter().map(|&(other, x)| xs[other] + x).sum::<f64>() / linked.len() as f64;
                let [left, right] = &self.beside[line];
                let x = left.iter().fold(wanted, |x, &(other, distance)| x.max(xs[other] + distance));
                xs[line] = right.iter().fold(x, |x, &(other, distance)| x.min(xs[other] - distance));
            }
        }
        self.places.iter().map(|&(line, x)| xs[line].round() + x).collect()
    }

    /// Each line's least distance from that side. Straight links never cross, so no line is beside itself.
    fn packed(&self, side: usize) -> Vec<f64> {
        let mut waiting: Vec<_> = self.beside.iter().map(|beside| beside[side].len()).collect();
        let mut ready: Vec<_> = (0..waiting.len()).filter(|&line| waiting[line] == 0).collect();
        let mut xs = vec![0f64; waiting.len()];
        while let Some(line) = ready.pop() {
            for &(next, distance) in &self.beside[line][1 - side] {
                xs[next] = xs[next].max(xs[line] + distance);
                waiting[next] -= 1;
                ready.extend((waiting[next] == 0).then_some(next));
            }
        }
        xs
    }
}

/// Whether each vertex is on a shortcut: a waypoint, or a box that leads only to vertices that are.
fn asides(graph: &Ranking) -> Vec<bool> {
    let mut aside: Vec<_> = (0..graph.sizes.len()).map(|vertex| vertex >= graph.first_waypoint).collect();
    for links in graph.links.iter().rev() {
        let ends = links.iter().map(|link| link.map(|end| end.vertex));
        ends.clone().for_each(|[upper, _]| aside[upper] = true);
        ends.for_each(|[upper, lower]| aside[upper] &= aside[lower] || upper >= graph.first_waypoint);
    }
    aside
}

/// The links below one row to make vertical: first those along shortcuts, then those of a trunk, which so stays straight
/// past its shortcuts, and then any that are all that their ends have.
fn straight(graph: &Ranking, links: &[Link], aside: &[bool]) -> Vec<Link> {
    let ends_aside = |link: &Link| link.iter().filter(|end| aside[end.vertex]).count();
    let touch = |a: &Link, b: &Link| a[0].vertex == b[0].vertex || a[1].vertex == b[1].vertex;
    let mut chosen = Vec::new();
    for kind in [2, 0, 1] {
        for link in links.iter().filter(|link| ends_aside(link) == kind) {
            let mut rivals =
                links.iter().filter(|other| *other != link && (kind == 1 || ends_aside(other) == kind));
            let alone = !rivals.any(|other| touch(link, other));
            if alone && !chosen.iter().any(|other| touch(link, other) || graph.cross(link, other)) {
                chosen.push(*link);
            }
        }
    }
    chosen
}
