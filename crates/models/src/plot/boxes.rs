//! How a layer looks: a card, or a frame around what it holds.

use super::placement::EDGE_COLOR;
use super::svg::{Anchor, Font, INK, Point, Svg};

const PADDING: f64 = 12.0;
const LINE: f64 = 16.0;
/// Between two columns of text.
const GUTTER: f64 = 18.0;

/// A fill and an outline.
type Colors = [&'static str; 2];

const SHARED: [Colors; 6] = [
    ["#fff1d6", "#c77700"],
    ["#f3e6ff", "#8b3fd9"],
    ["#ffe4e8", "#d6335a"],
    ["#d9f7f5", "#0b8f87"],
    ["#eef7cf", "#6b8e00"],
    ["#ffe3f7", "#c026a3"],
];

#[derive(Clone, Copy)]
pub enum Style {
    /// An input or an output of the whole model.
    Terminal,
    Plain,
    Weighted,
    /// With the number that all its appearances have.
    Shared(usize),
}

/// What is written on a layer: its name and its class on the left, and its shapes and size on the right.
pub struct Label {
    pub name: String,
    pub class: String,
    pub shapes: Vec<String>,
    pub size: Option<String>,
    pub style: Style,
}

/// Something drawn with its top left corner at the origin.
#[derive(Default)]
pub struct Drawing {
    pub svg: Svg,
    pub size: Point,
    /// Where each input enters and each output leaves, from the middle. Any that are not listed use the middle.
    pub inlets: Vec<f64>,
    pub outlets: Vec<f64>,
}

impl Label {
    /// The least width that holds it.
    pub fn width(&self) -> f64 {
        let widest = |column: Vec<(Font, String)>| {
            column.iter().map(|(font, text)| font.width(text)).fold(0.0, f64::max)
        };
        self.columns().map(widest).iter().sum::<f64>() + GUTTER + 2.0 * PADDING
    }

    pub fn card(&self, width: f64) -> Drawing {
        let (mut svg, size) = (Svg::default(), [width, self.height()]);
        let [fill, stroke] = self.colors();
        svg.rect(
            [0.0; 2],
            size,
            if matches!(self.style, Style::Terminal) { 14.0 } else { 6.0 },
            fill,
            stroke,
        );
        self.write(&mut svg, width);
        let outlets = self.numbered_outlets(&mut svg, size);
        Drawing { svg, size, inlets: Vec::new(), outlets }
    }

    /// `inside`, under this as its heading. If edges do not run through it, it gets a margin above and below too.
    pub fn frame(&self, inside: Drawing) -> Drawing {
        let (heading, wired) = (self.height(), !inside.inlets.is_empty());
        let margin = if wired { 0.0 } else { PADDING };
        let size @ [width, _] =
            [self.width().max(inside.size[0] + 2.0 * PADDING), heading + inside.size[1] + 2.0 * margin];
        let (mut svg, [fill, stroke]) = (Svg::default(), self.colors());
        svg.rect([0.0; 2], size, 6.0, "#7b87940d", stroke);
        svg.rect([0.0; 2], [width, heading], 6.0, fill, stroke);
        self.write(&mut svg, width);
        svg.place([(width - inside.size[0]) / 2.0, heading + margin], &inside.svg);
        let outlets = if wired { inside.outlets } else { self.numbered_outlets(&mut svg, size) };
        Drawing { svg, size, inlets: inside.inlets, outlets }
    }

    fn colors(&self) -> Colors {
        match self.style {
            Style::Terminal => ["#e6f6ec", "#4caf78"],
            Style::Plain => ["#f5f7fa", "#b3bdc7"],
            Style::Weighted => ["#e6efff", "#6f9bea"],
            Style::Shared(number) => SHARED[number % SHARED.len()],
        }
    }

    fn columns(&self) -> [Vec<(Font, String)>; 2] {
        let mut left = vec![(Font::HEADING, self.name.clone())];
        left.extend((!self.class.is_empty()).then(|| (Font::NOTE, self.class.clone())));
        if let Style::Shared(number) = self.style {
            left.push((
                Font { color: self.colors()[1], bold: true, ..Font::NOTE },
                format!("shared #{}", number + 1),
            ));
        }
        let shapes = self.shapes.iter().enumerate().map(|(index, shape)| {
            let text = if self.shapes.len() > 1 { format!("{index}: {shape}") } else { shape.clone() };
            (Font { color: INK, ..Font::NOTE }, text)
        });
        [left, shapes.chain(self.size.clone().map(|size| (Font::NOTE, size))).collect()]
    }

    fn height(&self) -> f64 {
        let [left, right] = self.columns();
        left.len().max(right.len()) as f64 * LINE + PADDING
    }

    fn write(&self, svg: &mut Svg, width: f64) {
        for (column, (x, anchor)) in
            self.columns().iter().zip([(PADDING, Anchor::Start), (width - PADDING, Anchor::End)])
        {
            for (line, (font, text)) in column.iter().enumerate() {
                svg.text([x, (PADDING + LINE) / 2.0 + line as f64 * LINE], anchor, *font, text);
            }
        }
    }

    /// Spreads several outputs along the bottom.
    fn numbered_outlets(&self, svg: &mut Svg, [width, height]: Point) -> Vec<f64> {
        let count = self.shapes.len();
        let outlet = |index: usize| {
            let x = (index + 1) as f64 * width / (count + 1) as f64;
            svg.dot([x, height], 6.0, EDGE_COLOR);
            svg.text(
                [x, height],
                Anchor::Middle,
                Font { size: 9.0, color: "#fff", bold: true },
                &index.to_string(),
            );
            x - width / 2.0
        };
        (0..count).filter(|_| count > 1).map(outlet).collect()
    }
}

impl Drawing {
    /// A place on a frame's border, where an edge passes through it.
    pub fn opening() -> Self {
        Self::default()
    }

    /// One under another, with no edges.
    pub fn list(parts: Vec<Self>) -> Self {
        let width = parts.iter().map(|part| part.size[0]).fold(0.0, f64::max);
        let (mut svg, mut y) = (Svg::default(), 0.0);
        for part in parts {
            svg.place([(width - part.size[0]) / 2.0, y], &part.svg);
            y += part.size[1] + PADDING;
        }
        Self { svg, size: [width, y - PADDING], ..Self::default() }
    }
}
