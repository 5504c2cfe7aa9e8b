//! A recording, compiled and bound to the variables that it reads and assigns.

use std::sync::Arc;
use std::{fmt, mem};

use quadrel_graph::passes::{simplify, split_prelude};
use quadrel_graph::{Plan, Result, Source, Spec};

use super::prelude::{Computed, Prelude, Preludes};
use super::recording::{Held, Recording};
use crate::slots::{Slot, SlotKey};
use crate::store::ShardLock;
use crate::workspace::{Cache, Workspace};
use crate::{Device, Outputs, Tensor};

/// Its plan takes the preludes' outputs, then `held`, then `arguments`.
pub struct Program {
    pub recording: Recording,
    preludes: Vec<Arc<Prelude>>,
    plan: Arc<dyn Plan>,
    /// Each with whether the plan assigns it.
    held: Vec<(Held, bool)>,
    arguments: Vec<usize>,
    slots: Vec<SlotKey>,
    outputs: Vec<Spec>,
}

/// What one thread keeps between runs of one program. The workspace's inputs start with the preludes' outputs.
#[derive(Default)]
pub struct Binding {
    computed: Vec<Arc<Computed>>,
    /// The device's count of changes when `computed` was last found current.
    checked_at: Option<u64>,
    /// Keeps this thread's handle alive between the tensors that count on it.
    device: Option<Device>,
}

impl Program {
    pub fn compile(recording: Recording, preludes: &Preludes) -> Result<Self> {
        let Recording { device, graph, held } = &recording;
        let (prelude_graphs, graph) = split_prelude(&simplify(&device.backend().prepare(graph.clone())?));
        let mut updated = vec![false; graph.nodes().len()];
        graph.updates().iter().for_each(|update| updated[update.input] = true);
        let (mut used, mut arguments) = (Vec::new(), Vec::new());
        for (id, source) in graph.inputs() {
            match source {
                Source::Prelude(_) => {}
                Source::Held(index) => used.push((held[index].clone(), updated[id])),
                Source::Argument(index) => arguments.push(index),
            }
        }
        Ok(Self {
            preludes: preludes.get(prelude_graphs, &recording)?,
            plan: device.backend().compile(&graph)?,
            held: used,
            arguments,
            slots: held.iter().filter_map(Held::slot).collect(),
            outputs: graph.outputs.iter().map(|&id| graph[id].spec.clone()).collect(),
            recording,
        })
    }

    /// Runs on arguments that are stored, and like those it was recorded with, and appends to `outputs`. Gives `None`,
    /// having done nothing, if one of its variables no longer exists.
    #[inline]
    pub fn run(
        &self,
        arguments: &[&Tensor],
        outputs: &mut Outputs,
        binding: &mut Binding,
        workspace: &mut Workspace,
        cache: &Cache,
    ) -> Option<Result<()>> {
        let mut run = Run { program: self, kept: workspace.inputs.len(), workspace, leased: false };
        let unchanged =
            self.held.is_empty() && binding.checked_at == Some(self.recording.device.slots().changes());
        if !unchanged && let Err(error) = run.bind(binding, cache)? {
            return Some(Err(error));
        }
        let device = binding.device.get_or_insert_with(|| self.recording.device.here());
        Some(run.finish(arguments, outputs, device, cache))
    }
}

/// One run. However it ends, even by a panic, the variables that it leased get a value back.
struct Run<'a> {
    program: &'a Program,
    workspace: &'a mut Workspace,
    /// How many inputs stay in the workspace afterwards. The held ones follow them.
    kept: usize,
    leased: bool,
}

impl Run<'_> {
    /// Takes all variables under one lock, so that no run sees half of another's update.
    fn bind(&mut self, binding: &mut Binding, cache: &Cache) -> Option<Result<()>> {
        let Program { recording, preludes, held, .. } = self.program;
        let slots = recording.device.slots().lock_for(&self.program.slots)?;
        let changes = recording.device.slots().changes();
        let current = binding.computed.len() == preludes.len()
            && preludes
                .iter()
                .zip(&binding.computed)
                .all(|(prelude, computed)| prelude.is_current(computed, &slots));
        let snapshots =
            (!current).then(|| preludes.iter().map(|prelude| prelude.snapshot(&slots)).collect::<Vec<_>>());

        let mut lock = ShardLock::default();
        for (input, updated) in held {
            let value = match (input, updated) {
                (&Held::Variable(key), true) => slots[key].lease(),
                _ => input.value(&slots),
            };
            let (entries, key) =
                (lock.of(value.device.shard()), value.key().expect("held values are stored"));
            self.workspace.inputs.push(if *updated { entries.lend(key) } else { entries.buffer(key) });
            self.leased |= updated;
        }
        drop(lock);
        drop(slots);

        let refreshed = snapshots.map_or(Ok(()), |snapshots| {
            binding.computed.clear();
            self.workspace.inputs.drain(..mem::take(&mut self.kept));
            let computed =
                preludes.iter().zip(snapshots).map(|(prelude, snapshot)| prelude.compute(snapshot?, cache));
            binding.computed = computed.collect::<Result<_>>()?;
            let values: Vec<_> =
                binding.computed.iter().flat_map(|it| &it.values).map(|it| it.buffer.clone()).collect();
            self.kept = values.len();
            self.workspace.inputs.splice(..0, values);
            Ok(())
        });
        binding.checked_at = refreshed.is_ok().then_some(changes);
        Some(refreshed)
    }

    #[inline]
    fn finish(
        &mut self,
        arguments: &[&Tensor],
        outputs: &mut Outputs,
        device: &Device,
        cache: &Cache,
    ) -> Result<()> {
        let mut lock = ShardLock::default();
        for &index in &self.program.arguments {
            self.workspace.inputs.push(arguments[index].buffer(&mut lock)?);
        }
        drop(lock);
        self.workspace.run(&*self.program.plan, cache, device)?;
        for (buffer, spec) in self.workspace.outputs.drain(..).zip(&self.program.outputs) {
            outputs.push(Tensor::stored(device, spec, buffer));
        }
        Ok(())
    }

    fn end_leases(&mut self) {
        let Program { recording, held, .. } = self.program;
        let mut slots = recording.device.slots().lock();
        let (mut lock, mut copies) = (ShardLock::default(), Vec::new());
        for (buffer, (input, updated)) in self.workspace.inputs.drain(self.kept..).zip(held) {
            if let (&Held::Variable(key), true) = (input, updated) {
                let slot @ Slot { value, .. } = &slots[key];
                let entry = value.key().expect("held values are stored");
                if let Some(copy) = lock.of(value.device.shard()).take_back(entry, buffer) {
                    copies.push((key, copy));
                }
                slot.mark_assigned();
            }
        }
        drop(lock);
        let replace = |(key, buffer)| {
            let value: &mut Tensor = &mut slots[key].value;
            mem::replace(value, Tensor::stored(&recording.device, &value.spec, buffer))
        };
        let _replaced: Vec<_> = copies.into_iter().map(replace).collect();
        slots.publish();
    }
}

impl Drop for Run<'_> {
    #[inline]
    fn drop(&mut self) {
        if self.leased {
            self.end_leases();
        }
        self.workspace.inputs.truncate(self.kept);
        self.workspace.outputs.clear();
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut section = |title: fmt::Arguments<'_>, kernels: String| {
            writeln!(f, "  {title}:")?;
            kernels.lines().try_for_each(|kernel| writeln!(f, "    {kernel}"))
        };
        if !self.preludes.is_empty() {
            section(
                format_args!("when a weight has changed"),
                self.preludes.iter().map(|it| it.plan.to_string()).collect(),
            )?;
        }
        match self.plan.arena_bytes() {
            0 => section(format_args!("on every call"), self.plan.to_string()),
            bytes => {
                section(format_args!("on every call, in an arena of {bytes} bytes"), self.plan.to_string())
            }
        }
    }
}
