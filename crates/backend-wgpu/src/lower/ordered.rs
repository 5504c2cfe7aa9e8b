//! What is built on sorting: top-k, and scatter.

use quadrel_graph::{Binary, DType, Indexing, NodeId, Spec, pieces};

use super::Lowering;
use crate::layout::Layout;
use crate::program::{Kernel, Program, ValueId};

/// The updates to one entry that one dispatch takes, which bounds its loop.
const MAX_UPDATES: usize = 32_768;

impl Lowering<'_> {
    pub(super) fn top_k(&mut self, id: NodeId, axis: usize, k: usize, largest: bool) -> ValueId {
        let (keys, spec) = (self.dense(id, 0), self.input_spec(id, 0));
        self.sort(keys, spec.dtype, spec.shape.around(axis..axis + 1), k, largest)
    }

    pub(super) fn scatter(&mut self, id: NodeId, indexing: Indexing, add: bool) -> ValueId {
        let [table, indices, updates] = [0, 1, 2].map(|index| self.input_spec(id, index));
        if updates.bytes() == 0 {
            return self.copy(&self.views.operands(id)[0], table);
        }
        let [mut value, index_value, update_value] = [0, 1, 2].map(|index| self.dense(id, index));
        self.check_indices(id, index_value, table.shape[indexing.axis]);
        let [_, batches, picks] = indices.shape.around(0..indexing.batch_axes);
        let order = self.sort(index_value, DType::I32, [batches, picks, 1], picks, false);
        let (len, mut search) = (table.shape[indexing.axis], Program::new(Kernel::Search, Layout::Unpacked));
        let (listed, starts) = (search.form_of(indices), Spec::new([batches, len + 1], DType::I32));
        search
            .input("indices", index_value, listed)
            .input("order", order, listed)
            .set([("len", len), ("picks", picks)]);
        let form = search.form_of(&starts);
        let start_value = self.emit_for(search, form);

        for round in pieces(0..picks, MAX_UPDATES) {
            let mut program = self.indexed(Kernel::Scatter, id, indexing);
            for (name, value, spec) in [
                ("table", value, table),
                ("starts", start_value, &starts),
                ("order", order, indices),
                ("updates", update_value, updates),
            ] {
                program.input(name, value, program.form_of(spec));
            }
            if add {
                program.combining(Binary::Add, table.dtype);
            } else {
                program.define("fn combine(old: Quad, update: Quad) -> Quad { return update; }");
            }
            let form = program.set([("skipped", round.start), ("limit", MAX_UPDATES)]).form_of(table);
            value = self.emit_for(program, form);
        }
        value
    }

    /// The first `kept` indices that sort each line of `[outer, len, inner]`.
    fn sort(
        &mut self,
        keys: ValueId,
        dtype: DType,
        [outer, len, inner]: [usize; 3],
        kept: usize,
        descending: bool,
    ) -> ValueId {
        // The first round ignores the earlier order, so the keys stand in for it.
        let (mut order, mut order_type, mut run) = (keys, dtype, 1);
        loop {
            let last = 2 * run >= len;
            let kept = if last { kept } else { len };
            let mut program = Program::new(Kernel::Sort, Layout::Unpacked);
            for (name, value, dtype) in [("keys", keys, dtype), ("earlier", order, order_type)] {
                program.input(name, value, program.form(dtype, outer * len * inner, 1));
            }
            program.set([("len", len), ("inner", inner), ("kept", kept), ("run", run)]);
            program.set([("descending", descending.into()), ("float_keys", dtype.is_float().into())]);
            let form = program.form(DType::I32, outer * kept * inner, 1);
            (order, order_type, run) = (self.emit_for(program, form), DType::I32, 2 * run);
            if last {
                return order;
            }
        }
    }
}
