//! The cost model that cuts a product into tasks and cache blocks. No choice here changes a result.

use std::ops::Range;

use quadrel_graph::{MatMul, Rhs};

use super::tile::ROW_GRAIN;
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
/// A right factor up to this size is better fetched by every thread than shared out: as it is, and packed.
const LIGHT_BYTES: [usize; 2] = [512 << 10, 3 << 20];
/// The side of a block that repays packing both its factors.
const PACKED_SIDE: usize = 256;
/// A block of the left factor, which stays in L2 while the panels pass it.
const BLOCK_BYTES: usize = 512 << 10;
/// The rows that are multiplied before an epilogue takes them, while they are still in L1.
pub const STRIP_ROWS: usize = 2 * ROW_GRAIN;

pub struct Blocking {
    matrices: Split,
    rows: Split,
    columns: Split,
    /// The parts of `rows` and of `columns`.
    grid: [usize; 2],
    /// Whether neighbouring tasks, which go to one thread, share their rows instead of their part of the weights.
    shares_rows: bool,
    threads: usize,
    /// How many rows, and how much depth, are done at once.
    pub height: usize,
    pub depth: usize,
    /// Whether a transposed left factor is copied, a strip at a time. Read in place, it takes a line for each step.
    pub packs_lhs: bool,
    /// Whether a plain right factor is read where it lies.
    pub rhs_in_place: bool,
    /// The scratch for each factor.
    pub packed_bytes: [usize; 2],
    /// Whether there is enough work to fetch anything ahead, and whether each factor stays in L2 once it is there.
    pub fetches: bool,
    pub lhs_stays: bool,
    pub rhs_stays: bool,
    pub cycles: usize,
}

fn bytes(rows: usize, columns: usize) -> usize {
    rows * columns * size_of::<f32>()
}

impl Blocking {
    pub fn new(lowering: &Lowering<'_>, batch: usize, dims @ [m, k, n]: [usize; 3], layout: MatMul) -> Self {
        let (lanes, width, rhs) = (lowering.level().lanes(), lowering.level().width(), layout.rhs);
        // Two multiply-adds a cycle, and the right factor costs about as much to fetch as five rows.
        let cycles = (batch * (m + 5)).saturating_mul(k.max(1) * n.div_ceil(lanes)) / 2;
        // Whole matrices first.
        let matrices = Split::new(batch, lowering.parts(cycles), 1);
        let cutter = Cutter {
            dims,
            width,
            parts: lowering.parts(cycles).div_ceil(matrices.parts()),
            threads: lowering.threads(),
        };
        let packs_lhs = layout.lhs_transposed && n > width && bytes(k, m) > 2 * SMALL_BYTES;
        let by_rows =
            (!layout.lhs_transposed).then(|| cutter.by_rows(matches!(rhs, Rhs::Panels(_)))).flatten();
        let [rows, columns] =
            by_rows.unwrap_or_else(|| if packs_lhs { cutter.by_squares() } else { cutter.by_columns() });

        let streams = rhs == Rhs::Plain && m <= FEW_ROWS && n > width;
        let rhs_in_place = streams || n <= width || bytes(k, n) <= SMALL_BYTES;
        let limit = match layout.lhs_transposed {
            // Streaming follows each row of the right factor, and the prefetcher can follow only so many.
            _ if streams => 32,
            true => PACKED_SIDE,
            false => PANEL_BYTES / bytes(1, width),
        };
        let depth = Split::new(k, k.div_ceil(limit).max(1), lanes).each;
        let packs_rhs = match rhs {
            Rhs::Plain => !rhs_in_place || !n.is_multiple_of(lanes),
            Rhs::Transposed => true,
            Rhs::Panels(_) => false,
        };
        // Each block of rows goes through the whole right factor, so it must have enough of them to repay that.
        let rhs_stays = !packs_rhs && bytes(k, columns.each) <= 2 * SMALL_BYTES;
        let fitting = BLOCK_BYTES / bytes(1, depth);
        let height = if rhs_stays {
            STRIP_ROWS
        } else if packs_lhs || fitting >= if packs_rhs { PACKED_SIDE } else { MANY_ROWS } {
            Split::new(rows.each, rows.each.div_ceil(fitting), ROW_GRAIN).each
        } else {
            rows.each
        };
        let packed = [(packs_lhs, height.next_multiple_of(STRIP_ROWS)), (packs_rhs, width)];
        Self {
            matrices,
            rows,
            columns,
            grid: [rows.parts(), columns.parts()],
            shares_rows: by_rows.is_some(),
            threads: lowering.threads(),
            height,
            depth,
            packs_lhs,
            rhs_in_place,
            packed_bytes: packed.map(|(packs, len)| if packs { bytes(len, depth) } else { 0 }),
            fetches: m > FEW_ROWS && k >= 32 && bytes(m + n, k) + bytes(m, n) > PANEL_BYTES / 2,
            lhs_stays: packs_lhs || height <= fitting.next_multiple_of(ROW_GRAIN),
            rhs_stays,
            cycles,
        }
    }

    /// Whether a strip's rows are whole before the next strip is begun.
    pub fn finishes_rows(&self, width: usize) -> bool {
        self.columns.count <= width
            || (self.grid[1] == 1 && self.height <= STRIP_ROWS && self.columns.count <= 4 * width)
    }

    /// The most rows and columns that a task has.
    pub fn task_size(&self) -> [usize; 2] {
        [self.rows, self.columns].map(|split| split.each.min(split.count))
    }

    pub fn tasks(&self) -> usize {
        self.matrices.parts() * self.grid[0] * self.grid[1]
    }

    /// Whether a task is the last of those that its thread owns.
    pub fn ends_share(&self, task: usize) -> bool {
        task * self.threads / self.tasks() != (task + 1) * self.threads / self.tasks()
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

/// Cuts the rows and the columns of one matrix into about this many `parts`.
struct Cutter {
    dims: [usize; 3],
    width: usize,
    parts: usize,
    threads: usize,
}

impl Cutter {
    /// Each thread then fetches the whole right factor. If that is light or the rows are many, it costs less than reading
    /// rows that another core has written.
    fn by_rows(&self, is_packed: bool) -> Option<[Split; 2]> {
        let Self { dims: [m, k, n], width, parts, threads } = *self;
        let [few, many] = if is_packed { [ROW_GRAIN, MANY_ROWS] } else { [MANY_ROWS / 2, 2 * MANY_ROWS] };
        let are_columns_uneven = 8 * Split::new(n, threads, width).each * threads > 9 * n;
        let is_light = bytes(k, n) <= LIGHT_BYTES[usize::from(is_packed)] || are_columns_uneven;
        let least = if is_light && m >= few * threads { threads } else { 1 };
        let down = (m / many / threads * threads).max(least).min(parts);
        (down > 1)
            .then(|| [Split::new(m, down, 1), Split::new(n, if is_light { 1 } else { parts / down }, width)])
    }

    fn by_columns(&self) -> [Split; 2] {
        let columns = Split::new(self.dims[2], self.parts, self.width);
        [Split::new(self.dims[0], self.parts.div_ceil(columns.parts()), ROW_GRAIN), columns]
    }

    /// For tasks that each pack their part of both factors.
    fn by_squares(&self) -> [Split; 2] {
        let Self { dims: [m, _, n], width, parts, threads } = *self;
        let least = parts.min(threads);
        let columns =
            Split::new(n, (n / PACKED_SIDE).max(least.min(2 * n / PACKED_SIDE)).clamp(1, parts), width);
        let least = least.div_ceil(columns.parts());
        let down = (m / PACKED_SIDE).min(parts / columns.parts()).max(least) / least * least;
        [Split::new(m, down, 2), columns]
    }
}
