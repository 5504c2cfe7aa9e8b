//! Times single operations for `benches/peers/eager.py`, which does the same with PyTorch.
//!
//! It answers each line `OP SIDE CALLS GROUPS` with the seconds of one call on a square matrix of that side, as the
//! median of so many groups of so many calls.

use std::error::Error;
use std::hint::black_box;
use std::io;
use std::time::Instant;

use quadrel::prelude::*;

type Operation = fn(&Tensor, &Tensor, &Tensor) -> Tensor;

/// Each takes two matrices and a row.
const OPERATIONS: [(&str, Operation); 10] = [
    ("add", |a, b, _| a + b),
    ("broadcast-mul", |a, _, row| a * row),
    ("exp", |a, _, _| a.exp()),
    ("relu", |a, _, _| a.relu()),
    ("sum", |a, _, _| a.sum(..)),
    ("sum-axis", |a, _, _| a.sum(0)),
    ("softmax", |a, _, _| a.softmax(-1)),
    ("matmul", |a, b, _| a.matmul(b)),
    ("transpose", |a, _, _| a.t()),
    ("concat", |a, b, _| Tensor::concat([a, b], 1).expect("the shapes agree")),
];

fn main() -> std::result::Result<(), Box<dyn Error>> {
    let rng = rng(0)?;
    for request in io::stdin().lines() {
        let request = request?;
        let [name, side, calls, groups] = request.split(' ').collect::<Vec<_>>()[..] else {
            return Err("wanted `OP SIDE CALLS GROUPS`".into());
        };
        let (_, operation) = OPERATIONS.iter().find(|(own, _)| *own == name).ok_or("no such operation")?;
        let (side, calls, groups): (usize, u32, usize) = (side.parse()?, calls.parse()?, groups.parse()?);
        let (a, b, row) = (rng.normal([side, side]), rng.normal([side, side]), rng.normal([side]));
        operation(&a, &b, &row).check()?;
        let group = |_| {
            let start = Instant::now();
            (0..calls).for_each(|_| _ = black_box(operation(&a, &b, &row)));
            start.elapsed().as_secs_f64() / f64::from(calls)
        };
        let mut times: Vec<_> = (0..groups).map(group).collect();
        times.sort_by(f64::total_cmp);
        println!("{}", times.get(groups / 2).ok_or("no groups")?);
    }
    Ok(())
}
