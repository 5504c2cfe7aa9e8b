use quadrel::prelude::*;

use crate::Input::Floats;
use crate::Workload;

/// A small model of tabular data.
pub const TABULAR: Workload = Workload::classifier("tabular", &[Floats(&[20])], 3, |x| hidden(x, &[64, 64]));
/// The usual model of MNIST.
pub const MLP: Workload = Workload::classifier("mlp", &[Floats(&[784])], 10, |x| hidden(x, &[512, 256]));
/// Widths that suit no tile.
pub const ODD: Workload = Workload::classifier("odd", &[Floats(&[97])], 11, |x| hidden(x, &[301, 150, 37]));

fn hidden<'g>(x: Symbol<'g>, widths: &[usize]) -> Symbol<'g> {
    widths.iter().fold(x, |x, &units| x.apply(Dense::new(units).activation(Relu)))
}
