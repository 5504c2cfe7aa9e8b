//! How a product's result is shared out among invocations, as in `tile.wgsl`.

use std::ops::Range;

use quadrel_shaders::library;

use crate::Tuning;
use crate::program::{Program, WORKGROUP};

/// How many blocks of 4x4 high and wide a tile is, and how many tiles high and wide a job is.
#[derive(Clone, Copy)]
pub struct Tile {
    pub down: usize,
    pub across: usize,
    pub crew: [usize; 2],
}

impl Tile {
    /// One that an invocation works on alone.
    pub const fn new(down: usize, across: usize) -> Self {
        Self { down, across, crew: [1, 1] }
    }

    /// The tile for a result of this extent. Only a `large` product is worth a shader of its own.
    pub fn choose([m, n]: [usize; 2], large: bool, tuning: Tuning) -> Self {
        let crew = if n > 16 { [8, 8] } else { [16, 4] };
        let blocks = |len: usize, tiles: usize, most: usize| len.div_ceil(4 * tiles).min(most);
        match tuning {
            // A load costs as much as dozens of multiplications, which pays for tiles that would spill a GPU's registers.
            Tuning::Software if large => Self::new(blocks(m, 1, 2), blocks(n, 1, 4)),
            // Sharing loads pays if over half of the crew has work.
            Tuning::Hardware if large && m > 2 * crew[0] && n > 2 * crew[1] => {
                Self { down: blocks(m, crew[0], 2), across: blocks(n, crew[1], 2), crew }
            }
            Tuning::Hardware if !large => Self::new(1, 1),
            _ => Self::new(blocks(m, 1, 2), blocks(n, 1, 2)),
        }
    }

    /// The jobs that cover a matrix.
    pub fn count(self, [rows, columns]: [usize; 2]) -> usize {
        rows.div_ceil(4 * self.down * self.crew[0]) * columns.div_ceil(4 * self.across * self.crew[1])
    }

    /// The steps that a job takes at a time: as many as give each of a crew a block to fetch.
    pub fn stage(self) -> usize {
        match self.crew {
            [1, 1] => 1,
            [rows, columns] => WORKGROUP / (rows * self.down).max(columns * self.across),
        }
    }

    /// WGSL that gives each block of `tile` a new value, from its row, its column and its old value.
    pub fn update(self, value: impl Fn(usize, usize, &str) -> String) -> String {
        lines(0..self.down * self.across, |index| {
            let block = format!("(*tile)[{index}]");
            format!("{block} = {};", value(index / self.across, index % self.across, &block))
        })
    }

    /// WGSL that takes one step, given an expression for each block of each side.
    fn step(self, block: impl Fn(usize, usize) -> String) -> String {
        lines(0..self.across, |j| format!("let b{j} = {};", block(1, j)))
            + &lines(0..self.down, |i| format!("let a{i} = {};", block(0, i)))
            + &self.update(|i, j, sums| format!("{sums} + b{j} * a{i}"))
    }
}

fn lines(indices: Range<usize>, line: impl Fn(usize) -> String) -> String {
    indices.map(|index| format!("    {}\n", line(index))).collect()
}

impl Program {
    /// Defines what `tile.wgsl` needs unrolled.
    pub(super) fn tiled(&mut self, tile @ Tile { down, across, crew: [rows, columns] }: Tile) -> &mut Self {
        let stage = tile.stage();
        let advance = if stage == 1 {
            tile.step(|side, block| format!("{}_block(place, {block}u, steps)", ["lhs", "rhs"][side]))
        } else {
            self.together(library::STAGE);
            let step = tile.step(|side, block| format!("staged({side}u, step, {block}u)"));
            format!(
                "    stage(place, steps);\n    for (var step = 0u; step < STAGE; step++) {{\n{step}    }}\n"
            )
        };
        let raised =
            tile.update(|_, j, block| format!("raised({block}, (*tile)[{}])", (down - 1) * across + j));
        let picks = lines(0..across, |j| format!("quad = select(quad, (*tile)[{j}][0], block == {j}u);"));
        self.count([("DOWN", down), ("ACROSS", across), ("STAGE", stage)]).define(format_args!(
            "const CREW = vec2({rows}u, {columns}u);\n\
            fn advance(tile: ptr<function, Tile>, place: Place, steps: u32) {{\n{advance}}}\n\
            fn drop_row(tile: ptr<function, Tile>) {{\n{raised}}}\n\
            fn top_quad(tile: ptr<function, Tile>, block: u32) -> vec4f {{\n    var quad = vec4f();\n{picks}    return quad;\n}}"
        ))
    }
}
