//! Sorts a graph into rows, so that every link goes down by one row and few of them cross.

use rustc_hash::{FxHashMap, FxHashSet};

use super::svg::Point;

/// A place on the top or the bottom of a vertex.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct End {
    pub vertex: usize,
    /// In pixels from the middle.
    pub offset: i32,
}

/// From the upper end to the lower.
pub type Link = [End; 2];

pub struct Ranking {
    /// Those of the given vertices, and then those of the waypoints that longer edges go through.
    pub sizes: Vec<Point>,
    pub first_waypoint: usize,
    /// The vertices of each row, from the left.
    pub rows: Vec<Vec<usize>>,
    /// The links from each row to the next.
    pub links: Vec<Vec<Link>>,
    /// Each vertex's place in its row.
    pub columns: Vec<usize>,
}

impl Ranking {
    /// Edges lead to later vertices, and are listed in the order of those. A vertex of no height lies on the border:
    /// at the bottom if an edge leads to it, and otherwise at the top.
    pub fn new(mut sizes: Vec<Point>, edges: &[Link]) -> Self {
        let (first_waypoint, mut ranks) = (sizes.len(), ranks(&sizes, edges));
        let depth = ranks.iter().max().map_or(0, |last| last + 1);
        let (mut links, mut known) = (vec![Vec::new(); depth], FxHashSet::default());
        // The edges from one place run together until they part.
        let mut waypoints = FxHashMap::default();
        for &[source, target] in edges {
            let mut upper = source;
            for rank in ranks[source.vertex] + 1..=ranks[target.vertex] {
                let mut lower = target;
                if rank < ranks[target.vertex] {
                    lower = *waypoints.entry(upper).or_insert_with(|| {
                        sizes.push([0.0; 2]);
                        ranks.push(rank);
                        End { vertex: sizes.len() - 1, offset: 0 }
                    });
                }
                links[rank - 1].extend(known.insert([upper, lower]).then_some([upper, lower]));
                upper = lower;
            }
        }

        let (mut rows, mut columns) = (vec![Vec::new(); depth], Vec::new());
        for (vertex, &rank) in ranks.iter().enumerate() {
            columns.push(rows[rank].len());
            rows[rank].push(vertex);
        }
        Self { sizes, first_waypoint, rows, links, columns }.untangled()
    }

    /// Whether two links from one row cross.
    pub fn cross(&self, a: &Link, b: &Link) -> bool {
        let [upper, lower] = [0, 1].map(|side| self.place(a[side]) - self.place(b[side]));
        upper * lower < 0.0
    }

    /// Its column, nudged toward its side of the vertex.
    fn place(&self, end: End) -> f64 {
        self.columns[end.vertex] as f64 + f64::from(end.offset) / (self.sizes[end.vertex][0] + 1.0)
    }

    /// Sweeps down and up, moving each vertex to the mean place of its neighbours, and keeps the best order.
    fn untangled(mut self) -> Self {
        const SWEEPS: usize = 8;

        let mut best = (self.crossings(), self.rows.clone(), self.columns.clone());
        for sweep in 0..SWEEPS {
            if best.0 == 0 {
                break;
            }
            let gaps = 0..self.rows.len() - 1;
            match sweep % 2 {
                0 => gaps.for_each(|gap| self.sort_row(gap, 1)),
                _ => gaps.rev().for_each(|gap| self.sort_row(gap, 0)),
            }
            let crossings = self.crossings();
            if crossings < best.0 {
                best = (crossings, self.rows.clone(), self.columns.clone());
            }
        }
        Self { rows: best.1, columns: best.2, ..self }
    }

    /// Sorts the row at this side of the links below row `gap`.
    fn sort_row(&mut self, gap: usize, side: usize) {
        let mut pulls = vec![[0.0; 2]; self.rows[gap + side].len()];
        for link in &self.links[gap] {
            let [sum, count] = &mut pulls[self.columns[link[side].vertex]];
            (*sum, *count) = (*sum + self.place(link[1 - side]), *count + 1.0);
        }
        // A vertex with no link to that row stays beside its left neighbour.
        let mut last = -1.0;
        let mut keyed = Vec::new();
        for (&vertex, [sum, count]) in self.rows[gap + side].iter().zip(pulls) {
            last = if count > 0.0 { sum / count } else { last };
            keyed.push((last, vertex));
        }
        keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (column, (_, vertex)) in keyed.into_iter().enumerate() {
            (self.rows[gap + side][column], self.columns[vertex]) = (vertex, column);
        }
    }

    fn crossings(&self) -> usize {
        let among = |links: &Vec<Link>| -> usize {
            links
                .iter()
                .enumerate()
                .map(|(at, a)| links[..at].iter().filter(|b| self.cross(a, b)).count())
                .sum()
        };
        self.links.iter().map(among).sum()
    }
}

/// Each vertex is as high as it can be, unless going lower shortens more edges than it lengthens.
fn ranks(sizes: &[Point], edges: &[Link]) -> Vec<usize> {
    let mut ranks = vec![0; sizes.len()];
    let (mut sources, mut targets) = (vec![0; sizes.len()], vec![Vec::new(); sizes.len()]);
    for [source, target] in edges {
        ranks[target.vertex] = ranks[target.vertex].max(ranks[source.vertex] + 1);
        sources[target.vertex] += 1;
        targets[source.vertex].push(target.vertex);
    }
    let last = ranks.iter().copied().max().unwrap_or(0);
    // Whether all that leads to a vertex is one unbranched chain, which can go down with it.
    let mut hangs = vec![true; sizes.len()];
    for [source, target] in edges.iter().map(|ends| ends.map(|end| end.vertex)) {
        hangs[target] = sources[target] == 1 && hangs[source] && targets[source].len() == 1;
    }
    for vertex in (0..sizes.len()).rev() {
        let lowest = targets[vertex].iter().map(|&target| ranks[target] - 1).min();
        match lowest {
            _ if sizes[vertex][1] == 0.0 => ranks[vertex] = if sources[vertex] > 0 { last } else { 0 },
            Some(lowest) if hangs[vertex] || targets[vertex].len() > sources[vertex] => {
                ranks[vertex] = lowest
            }
            _ => {}
        }
    }
    ranks
}
