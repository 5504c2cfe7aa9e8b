//! 1,797 handwritten digits, by E. Alpaydin and C. Kaynak. `README.md` here has the source and the licence.

use quadrel::prelude::*;

pub type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

pub const SIDE: usize = 8;

/// Images scaled to between 0 and 1, with their labels: a fixed random four fifths, and the remaining fifth.
pub fn load() -> Fallible<[(Tensor, Tensor); 2]> {
    let rows = include_str!("digits.csv").lines().map(|line| line.split(',').map(str::parse).collect());
    let table = tensor(rows.collect::<Result<Vec<Vec<f32>>, _>>()?);
    let table = table.gather(&rng(0)?.permutation(table.dim(0)), 0);

    let training_rows = table.dim(0) * 4 / 5;
    Ok([table.slice(..training_rows), table.slice(training_rows..)].map(|part| {
        let images = part.slice((.., ..-1)).reshape([part.dim(0), SIDE, SIDE]) / 16.0;
        (images, part.slice((.., -1)).cast(DType::I32))
    }))
}

/// `[count, SIDE, SIDE]` images side by side, as lines of text.
#[allow(dead_code, reason = "not every example that loads digits draws them")]
pub fn picture(images: &Tensor) -> Fallible<String> {
    const SHADES: [&str; 5] = ["  ", "░░", "▒▒", "▓▓", "██"];
    let mut picture = String::new();
    for line in (images * 4.0).round().cast(DType::I32).unstack(1) {
        let shades = line.pad([(0, 0), (0, 1)], 0).to_vec::<i32>()?;
        picture.extend(shades.iter().map(|&shade| SHADES[shade as usize]).chain(["\n"]));
    }
    Ok(picture)
}
