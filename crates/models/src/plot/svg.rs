//! The few shapes that plots are made of.

use std::fmt::{Arguments, Write};

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::Plot;

pub const INK: &str = "#1f2933";
pub const FAINT_INK: &str = "#616e7c";

/// `[x, y]` or `[width, height]`, in pixels.
pub type Point = [f64; 2];

#[derive(Default)]
pub struct Svg(String);

/// Letters are all as wide, so that text can be measured without a font.
#[derive(Clone, Copy)]
pub struct Font {
    pub size: f64,
    pub color: &'static str,
    pub bold: bool,
}

#[derive(Clone, Copy)]
pub enum Anchor {
    Start,
    Middle,
    End,
}

impl Font {
    pub const HEADING: Self = Self { size: 13.0, color: INK, bold: true };
    pub const NOTE: Self = Self { size: 11.0, color: FAINT_INK, bold: false };

    pub fn width(self, text: &str) -> f64 {
        (shortened(text).width() as f64 * self.size * 0.61).ceil()
    }
}

impl Svg {
    pub fn element(&mut self, markup: Arguments<'_>) {
        _ = writeln!(self.0, "{markup}");
    }

    pub fn rect(&mut self, [x, y]: Point, [width, height]: Point, radius: f64, fill: &str, stroke: &str) {
        self.element(format_args!(
            r#"<rect x="{x:.1}" y="{y:.1}" width="{width:.1}" height="{height:.1}" rx="{radius}" fill="{fill}" stroke="{stroke}"/>"#
        ));
    }

    pub fn dot(&mut self, [x, y]: Point, radius: f64, color: &str) {
        self.element(format_args!(r#"<circle cx="{x:.1}" cy="{y:.1}" r="{radius}" fill="{color}"/>"#));
    }

    /// `data` is in SVG's path syntax.
    pub fn stroke(&mut self, data: Arguments<'_>, color: &str, width: f64) {
        self.element(format_args!(
            r#"<path d="{data}" fill="none" stroke="{color}" stroke-width="{width}"/>"#
        ));
    }

    /// `y` is the middle of the line. Long text is cut short, and shown whole under the pointer.
    pub fn text(&mut self, [x, y]: Point, anchor: Anchor, Font { size, color, bold }: Font, text: &str) {
        let (anchor, y) = (["start", "middle", "end"][anchor as usize], y + size * 0.35);
        let weight = if bold { r#" font-weight="bold""# } else { "" };
        let short = shortened(text);
        let whole = if short == text { String::new() } else { format!("<title>{}</title>", escaped(text)) };
        self.element(format_args!(
            r#"<text x="{x:.1}" y="{y:.1}" text-anchor="{anchor}" font-size="{size}" fill="{color}"{weight}>{}{whole}</text>"#,
            escaped(&short)
        ));
    }

    pub fn place(&mut self, [x, y]: Point, inner: &Self) {
        self.element(format_args!("<g transform=\"translate({x:.1} {y:.1})\">\n{}</g>", inner.0));
    }

    pub fn finish(self, title: &str, size: Point) -> Plot {
        let [width, height] = size.map(f64::ceil);
        Plot(format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="ui-monospace, Menlo, Consolas, 'DejaVu Sans Mono', monospace" stroke-linejoin="round" stroke-linecap="round">
<title>{}</title>
<rect width="{width}" height="{height}" fill="#fff"/>
{}</svg>
"##,
            escaped(title),
            self.0
        ))
    }
}

fn shortened(text: &str) -> String {
    const COLUMNS: usize = 44;

    let mut columns = 0;
    let cut = text.char_indices().find(|(_, letter)| {
        columns += letter.width().unwrap_or(1);
        columns > COLUMNS
    });
    cut.map_or_else(|| text.into(), |(at, _)| format!("{}…", &text[..at]))
}

/// XML cannot hold control characters at all, even escaped.
fn escaped(text: &str) -> String {
    let unwritable = |letter: char| letter.is_control() || matches!(letter, '\u{fffe}' | '\u{ffff}');
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(unwritable, "\u{fffd}")
}
