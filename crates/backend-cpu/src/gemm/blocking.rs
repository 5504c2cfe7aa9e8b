//! The cost model that cuts a product into tasks and cache blocks. No choice here changes a result.

use std::ops::Range;

use quadrel_graph::Rhs;

use super::tile::ROW_GRAIN;
use crate::SimdLevel;
use crate::lower::Lowering;
use crate::plan::Split;

/// The size of a panel that leaves room in L2 for what passes it.
pub const PANEL_BYTES: usize = 256 << 10;
/// The size of an operand that stays in L1 whatever its strides.
const SMALL_BYTES: usize = 16 << 10;
/// With up to this many rows the right factor is read so few times that copying it cannot pay.
const FEW_ROWS: usize = 8;
/// With this many, fetching a packed one hides behind the multiplications.
const MANY_ROWS: usize = 128;

pub struct Blocking {
    matrices: Split,
    rows: Split,
    columns: Split,
    /// The parts of `rows` and of `columns`.
    grid: [usize; 2],
    /// Whether neighbouring tasks, which go to one thread, share their rows instead of their part of the weights.
    shares_rows: bool,
    /// How much depth is done at once.
    pub depth: usize,
    /// Whether a plain right factor is read where it lies.
    pub rhs_in_place: bool,
    pub panel_bytes: usize,
    pub cycles: usize,
}

impl Blocking {
    /// `own_rows` says whether the result's rows are those of the left factor as it is stored.
    pub fn new(
        lowering: &Lowering<'_>,
        batch: usize,
        [m, k, n]: [usize; 3],
        rhs: Rhs,
        own_rows: bool,
    ) -> Self {
        let (lanes, width) = (lowering.level().lanes(), lowering.level().width());
        // Two multiply-adds a cycle, and the right factor costs about as much to fetch as five rows.
        let cycles = (batch * (m + 5)).saturating_mul(k.max(1) * n.div_ceil(lanes)) / 2;

        // Whole matrices first. Tasks that differ in their rows each fetch the whole right factor, but if they have many,
        // that costs less than reading rows that another core has written.
        let parts = lowering.parts(cycles);
        let matrices = Split::new(batch, parts, 1);
        let (parts, threads) = (parts.div_ceil(matrices.parts()), lowering.threads());
        let many = if let Rhs::Panels(_) = rhs { MANY_ROWS } else { 2 * MANY_ROWS };
        let by_rows = if own_rows { (m / many / threads * threads).clamp(1, parts) } else { 1 };
        let columns = Split::new(n, parts / by_rows, width);
        let rows = Split::new(m, parts.div_ceil(columns.parts()), if by_rows > 1 { 2 } else { ROW_GRAIN });

        let streams = rhs == Rhs::Plain && m <= FEW_ROWS && n > width;
        let rhs_in_place = streams || n <= width || k * n * size_of::<f32>() <= SMALL_BYTES;
        // Streaming follows each row of the right factor, and the prefetcher can follow only so many.
        let limit = if streams { 32 } else { PANEL_BYTES / size_of::<f32>() / width };
        let depth = Split::new(k, k.div_ceil(limit).max(1), lanes).each;
        let packs = match rhs {
            Rhs::Plain => !rhs_in_place || !n.is_multiple_of(lanes),
            Rhs::Transposed => true,
            Rhs::Panels(_) => false,
        };
        let panel_bytes = if packs { depth * width * size_of::<f32>() } else { 0 };
        let grid = [rows.parts(), columns.parts()];
        Self {
            matrices,
            rows,
            columns,
            grid,
            shares_rows: by_rows > 1,
            depth,
            rhs_in_place,
            panel_bytes,
            cycles,
        }
    }

    pub fn tasks(&self) -> usize {
        self.matrices.parts() * self.grid[0] * self.grid[1]
    }

    /// A task's matrices, rows and columns.
    #[inline]
    pub fn task(&self, task: usize) -> (Range<usize>, Range<usize>, Range<usize>) {
        let [rows, columns] = self.grid;
        let [matrix, row, column] = match task {
            0 => [0; 3],
            _ if self.shares_rows => [task / rows / columns, task / columns % rows, task % columns],
            _ => [task / rows / columns, task % rows, task / rows % columns],
        };
        (self.matrices.range(matrix), self.rows.range(row), self.columns.range(column))
    }
}

/// Whether a left factor stored as `[k, m]` is best read as it is. Each step of depth then touches a new
/// cache line, which must be worth less than transposing it first.
pub fn reads_transposed_lhs(m: usize, k: usize, n: usize, level: SimdLevel) -> bool {
    k <= 256 || m <= 2 * level.width() || n <= level.width()
}
