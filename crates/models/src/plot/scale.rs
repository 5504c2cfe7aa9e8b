//! Axes with round ticks.

/// About how many steps lie between an axis's first tick and its last.
const STEPS: f64 = 5.0;

pub struct Scale {
    /// Their logarithms, if it is `logarithmic`.
    ends: [f64; 2],
    logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
}

impl Scale {
    /// From one whole number to another, which may be the same.
    pub fn of_counts(first: usize, last: usize) -> Self {
        let step = round_step((last - first) as f64).max(1.0) as usize;
        let ticks = (first..=last).filter(|&count| count % step == 0 || count == 1 && step > 2);
        let margin = if first == last { 1.0 } else { 0.0 };
        Self {
            ends: [first as f64 - margin, last as f64 + margin],
            logarithmic: false,
            ticks: ticks.map(|count| (count as f64, count.to_string())).collect(),
        }
    }

    /// One that covers the finite `values`. It is logarithmic if they are positive and span over three decades.
    pub fn covering(values: impl Iterator<Item = f64>) -> Self {
        let ends = values.filter(|value| value.is_finite()).map(|value| [value; 2]);
        let [low, high] = ends.reduce(|a, b| [a[0].min(b[0]), a[1].max(b[1])]).unwrap_or([0.0, 1.0]);
        if low > 0.0 && high > low * 1e3 {
            let [low, high] = [low, high].map(f64::log10);
            let (ends, powers) = multiples(low, high, round_step(high - low).max(1.0));
            let label = |power: f64| {
                number(10f64.powf(power), power as i32, (-3.0..5.0).contains(&ends[0]) && ends[1] < 6.0)
            };
            return Self {
                ends,
                logarithmic: true,
                ticks: powers.map(|it| (10f64.powf(it), label(it))).collect(),
            };
        }
        let size = low.abs().max(high.abs());
        let margin = match size {
            0.0 => 1.0,
            _ if high - low < size * 1e-5 => size * 0.1,
            _ => 0.0,
        };
        let step = round_step(high - low + 2.0 * margin);
        let (ends, ticks) = multiples(low - margin, high + margin, step);
        let (last_digit, plain) =
            ((step * 1.01).log10().floor() as i32, size == 0.0 || (1e-3..1e6).contains(&size));
        Self {
            ends,
            logarithmic: false,
            ticks: ticks.map(|it| (it, number(it, last_digit, plain))).collect(),
        }
    }

    /// 0 at the start of the axis, and 1 at its end.
    pub fn share(&self, value: f64) -> f64 {
        let value = if self.logarithmic { value.log10() } else { value };
        (value - self.ends[0]) / (self.ends[1] - self.ends[0])
    }
}

/// 1, 2 or 5 times a power of ten.
fn round_step(range: f64) -> f64 {
    let rough = range.max(f64::MIN_POSITIVE) / STEPS;
    let power = 10f64.powf(rough.log10().floor());
    power * [1.0, 2.0, 5.0].into_iter().find(|factor| power * factor * 1.25 >= rough).unwrap_or(10.0)
}

/// The multiples of `step` that enclose a range, and the outer two.
fn multiples(low: f64, high: f64, step: f64) -> ([f64; 2], impl Iterator<Item = f64>) {
    // The values were `f32`, so one that is meant to lie on a tick may be just past it.
    let [first, last] = [(low / step + 1e-3).floor(), (high / step - 1e-3).ceil()];
    ([first * step, last * step], (first as i64..=last as i64).map(move |count| count as f64 * step))
}

/// With the digits down to that of `10^last_digit`.
fn number(value: f64, last_digit: i32, plain: bool) -> String {
    match value {
        0.0 => "0".into(),
        _ if plain => format!("{value:.*}", (-last_digit).max(0) as usize),
        _ => format!(
            "{value:.*e}",
            ((value.abs() * 1.000_001).log10().floor() as i32 - last_digit).max(0) as usize
        ),
    }
}
