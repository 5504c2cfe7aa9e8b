//! A panel for each figure of a training run.

use super::Plot;
use super::scale::Scale;
use super::svg::{Anchor, FAINT_INK, Font, Point, Svg};
use crate::History;

const PANEL: Point = [470.0, 310.0];
/// Where the curves lie in a panel.
const CORNER: Point = [82.0, 62.0];
const AREA: Point = [360.0, 196.0];
const SIDES: [(&str, &str); 2] = [("training", "#2563eb"), ("validation", "#ea580c")];
/// Up to this many epochs, each gets a dot.
const DOTTED: usize = 40;

/// Each epoch that logged a figure, counted from 1, and its value.
type Curve = Vec<Point>;

impl History {
    /// A panel for each figure, with its training and validation curves: `history.plot().save("history.svg")?`.
    ///
    /// A value that is not finite leaves a gap, and a cross on the panel's edge. A figure that spans more than three
    /// powers of ten gets a logarithmic axis.
    pub fn plot(&self) -> Plot {
        let mut figures = self.figures();
        if figures.is_empty() {
            figures.push(("no epochs", Default::default()));
        }
        let columns = if matches!(figures.len(), 1 | 2 | 4) { figures.len().min(2) } else { 3 };
        let epochs = Scale::of_counts(self.epoch_number(0), self.epoch_number(self.epochs.len().max(1) - 1));
        let mut svg = Svg::default();
        for (index, (name, curves)) in figures.iter().enumerate() {
            let corner = [(index % columns) as f64 * PANEL[0], (index / columns) as f64 * PANEL[1]];
            svg.place([corner[0] + CORNER[0], corner[1] + CORNER[1]], &panel(name, curves, &epochs));
        }
        let rows = figures.len().div_ceil(columns);
        svg.finish("Training history", [columns as f64 * PANEL[0], rows as f64 * PANEL[1]])
    }

    /// As the progress lines count.
    fn epoch_number(&self, index: usize) -> usize {
        self.initial_epoch.saturating_add(index + 1)
    }

    /// Each figure's name, and its curve for each of `SIDES`.
    fn figures(&self) -> Vec<(&str, [Curve; 2])> {
        let mut figures = Vec::<(&str, [Curve; 2])>::new();
        for (index, logs) in self.epochs.iter().enumerate() {
            for (name, value) in logs.iter() {
                let (name, side) = name.strip_prefix("val_").map_or((name, 0), |name| (name, 1));
                let figure = figures.iter().position(|figure| figure.0 == name).unwrap_or_else(|| {
                    figures.push((name, Default::default()));
                    figures.len() - 1
                });
                figures[figure].1[side].push([self.epoch_number(index) as f64, value.into()]);
            }
        }
        figures
    }
}

/// The top left corner of its area is at the origin.
fn panel(name: &str, curves: &[Curve; 2], epochs: &Scale) -> Svg {
    let [width, height] = AREA;
    let values = Scale::covering(curves.iter().flatten().map(|point| point[1]));
    let (across, down) = (|epoch| epochs.share(epoch) * width, |value| (1.0 - values.share(value)) * height);
    let mut svg = Svg::default();
    svg.text([0.0, -40.0], Anchor::Start, Font::HEADING, name);
    for (value, label) in &values.ticks {
        svg.stroke(format_args!("M0 {:.1}h{width}", down(*value)), "#e4e7eb", 1.0);
        svg.text([-8.0, down(*value)], Anchor::End, Font::NOTE, label);
    }
    svg.stroke(format_args!("M0 {height}h{width}"), FAINT_INK, 1.0);
    for (epoch, label) in &epochs.ticks {
        svg.stroke(format_args!("M{:.1} {height}v4", across(*epoch)), FAINT_INK, 1.0);
        svg.text([across(*epoch), height + 15.0], Anchor::Middle, Font::NOTE, label);
    }
    svg.text([width / 2.0, height + 33.0], Anchor::Middle, Font::NOTE, "epoch");

    let mut legend = 0.0;
    for (curve, (side, color)) in curves.iter().zip(SIDES).filter(|(curve, _)| !curve.is_empty()) {
        svg.stroke(format_args!("M{legend} -19h16"), color, 2.0);
        svg.text([legend + 22.0, -19.0], Anchor::Start, Font::NOTE, side);
        legend += Font::NOTE.width(side) + 40.0;

        for run in curve.split(|point| !point[1].is_finite()).filter(|run| !run.is_empty()) {
            let points: Vec<_> = run.iter().map(|&[epoch, value]| [across(epoch), down(value)]).collect();
            let line: Vec<_> = outline(&points).map(|[x, y]| format!("{x:.1} {y:.1}")).collect();
            svg.stroke(
                format_args!("M{}", line.join("L")),
                color,
                if curve.len() > 500 { 1.0 } else { 1.75 },
            );
            if curve.len() <= DOTTED || points.len() == 1 {
                points.iter().for_each(|&point| svg.dot(point, 2.5, color));
            }
        }
        let lost = curve.iter().filter(|point| !point[1].is_finite());
        let mut crosses: Vec<_> =
            lost.map(|&[epoch, value]| [across(epoch), if value < 0.0 { height } else { 0.0 }]).collect();
        crosses.dedup_by(|next, last| next[0] - last[0] < 9.0 && next[1] == last[1]);
        for [x, y] in crosses {
            svg.stroke(format_args!("M{:.1} {}l6 6m0 -6l-6 6", x - 3.0, y - 3.0), color, 1.5);
        }
    }
    if curves.iter().flatten().any(|point| !point[1].is_finite()) {
        svg.text([width, -19.0], Anchor::End, Font::NOTE, "× not finite");
    }
    svg
}

/// The highest and the lowest point in each column of pixels, which look the same as all of them.
fn outline(points: &[Point]) -> impl Iterator<Item = Point> {
    points.chunk_by(|a, b| a[0].floor() == b[0].floor()).flat_map(|column| {
        let mut order: Vec<_> = (0..column.len()).collect();
        order.sort_by(|&a, &b| column[a][1].total_cmp(&column[b][1]));
        let mut extremes = vec![order[0], order[column.len() - 1]];
        extremes.sort_unstable();
        extremes.dedup();
        extremes.into_iter().map(|index| column[index])
    })
}
