//! Single operations, from those that are all overhead to those that are all memory. Rates count the input.

use criterion::Criterion;
use quadrel::prelude::*;

use crate::{bench, bytes};

pub fn run(criterion: &mut Criterion) -> Result<()> {
    let rng = rng(0)?;
    for count in [16, 4096, 1 << 20, 1 << 24] {
        let (a, b) = (rng.normal([count]), rng.normal([count]));
        bench(criterion, "eager", &format!("add, {count}"), bytes(8 * count), |bencher| {
            bencher.iter(|| &a + &b)
        });
    }
    let small = rng.normal([4, 4]);
    bench(criterion, "eager", "times a number, 16", None, |bencher| bencher.iter(|| &small * 2.0));
    bench(criterion, "eager", "matmul, 4x4x4", None, |bencher| bencher.iter(|| small.matmul(&small)));

    let (x, row) = (rng.uniform([500, 500]), rng.uniform([500]));
    let (column, order) = (row.expand_dims(1), rng.permutation(500));
    let ops: [(&str, &dyn Fn() -> Tensor); 17] = [
        ("exp", &|| x.exp()),
        ("log", &|| x.log()),
        ("tanh", &|| x.tanh()),
        ("erf", &|| x.erf()),
        ("sin", &|| x.sin()),
        ("pow", &|| x.pow(1.5)),
        ("add a row", &|| &x + &row),
        ("add a column", &|| &x + &column),
        ("greater", &|| x.greater(0.5)),
        ("sum", &|| x.sum(..)),
        ("sum of rows", &|| x.sum(0)),
        ("max of columns", &|| x.max(1)),
        ("argmax", &|| x.argmax(1)),
        ("softmax", &|| x.softmax(-1)),
        ("transpose", &|| x.t()),
        ("slice", &|| x.slice((.., 1..))),
        ("gather", &|| x.gather(&order, 0)),
    ];
    for (name, op) in ops {
        bench(criterion, "eager", &format!("{name}, 500x500"), bytes(x.spec().bytes()), |bencher| {
            bencher.iter(op)
        });
    }
    Ok(())
}
