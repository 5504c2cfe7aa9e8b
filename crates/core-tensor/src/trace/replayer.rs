use std::fmt::Write;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use quadrel_graph::{Result, Spec};

use super::Fallback;
use super::prelude::Preludes;
use super::program::Program;
use super::recorder::{self, Outcome};
use super::revision::Observed;
use crate::workspace::Workspace;
use crate::{Outputs, Tensor, autodiff};

/// The most input signatures that one function keeps programs for.
const MAX_PROGRAMS: usize = 256;

/// The compiled forms of one function, for an owner that cannot hand the function over, as a model cannot
/// hand over itself. [`traced`](crate::traced) is the usual way in, and describes the rules.
#[derive(Default)]
pub struct Replayer {
    state: Mutex<State>,
    preludes: Preludes,
}

#[derive(Default)]
struct State {
    /// The most recently used comes first.
    entries: Vec<Entry>,
    /// One for each thread that has called at the same moment, shared by all programs.
    #[expect(clippy::vec_box, reason = "each call takes one out and puts it back")]
    workspaces: Vec<Box<Workspace>>,
    fallback: Option<Fallback>,
}

struct Entry {
    arguments: Vec<Spec>,
    program: Arc<Program>,
    observed: Vec<Observed>,
    /// Whether two traces have agreed.
    confirmed: bool,
}

impl Entry {
    #[inline]
    fn takes(&self, arguments: &[&Tensor]) -> bool {
        let like = |(spec, argument): (&Spec, &&Tensor)| {
            argument.spec == *spec && argument.device == self.program.recording.device
        };
        self.arguments.len() == arguments.len() && self.arguments.iter().zip(arguments).all(like)
    }

    #[inline]
    fn is_current(&self) -> bool {
        self.observed.iter().all(Observed::is_current)
    }
}

impl State {
    /// Moves the entry for these arguments to the front.
    #[inline]
    fn find(&mut self, arguments: &[&Tensor]) -> Option<&Entry> {
        let position = self.entries.iter().position(|entry| entry.takes(arguments))?;
        if position > 0 {
            self.entries[..=position].rotate_right(1);
        }
        self.entries.first()
    }
}

impl Replayer {
    /// The result of `function` on `arguments`, which may come from a replay without calling it. Every call
    /// must pass the same function.
    pub fn call(
        &self,
        arguments: &[&Tensor],
        function: impl FnOnce(&[&Tensor]) -> Result<Outputs>,
    ) -> Result<Outputs> {
        // An outer trace or a tape has to see each operation.
        if recorder::is_active() || autodiff::is_active() {
            return recorder::call(arguments, function);
        }
        arguments.iter().try_for_each(|argument| argument.key().map(drop))?;

        let mut state = self.state.lock();
        if state.fallback.is_some() {
            drop(state);
            return recorder::call(arguments, function);
        }
        let ready = state.find(arguments).filter(|entry| entry.confirmed && entry.is_current());
        let replay =
            ready.map(|entry| Arc::clone(&entry.program)).map(|program| (program, state.workspaces.pop()));
        drop(state);
        match replay.and_then(|(program, workspace)| self.run(&program, arguments, workspace)) {
            Some(result) => result,
            None => self.settle(arguments, recorder::record(arguments, function)?),
        }
    }

    /// Turns tracing off, for a function whose host state changes too seldom to be noticed, or on again.
    pub fn run_eagerly(&self, eagerly: bool) {
        self.reset(eagerly.then_some(Fallback::Requested));
    }

    /// Frees every program, arena and packed weight, and gives tracing another try unless it was turned off.
    pub fn clear(&self) {
        let requested = self.state.lock().fallback.filter(|&fallback| fallback == Fallback::Requested);
        self.reset(requested);
    }

    /// The bytes of its arenas and packed weights.
    pub fn cached_bytes(&self) -> usize {
        let arenas: usize =
            self.state.lock().workspaces.iter().map(|workspace| workspace.arena_bytes()).sum();
        arenas + self.preludes.cached_bytes()
    }

    /// The kernels that run for each input signature seen, or why the function runs eagerly.
    pub fn explain(&self) -> String {
        let state = self.state.lock();
        if let Some(fallback) = state.fallback {
            return format!("runs eagerly: {fallback}\n");
        }
        let mut text = String::from(if state.entries.is_empty() { "has not been traced yet\n" } else { "" });
        for Entry { arguments, program, .. } in &state.entries {
            let arguments: Vec<_> = arguments.iter().map(Spec::to_string).collect();
            write!(text, "replays for ({})\n{program}", arguments.join(", "))
                .expect("writing to a string cannot fail");
        }
        text
    }

    #[inline]
    fn run(
        &self,
        program: &Program,
        arguments: &[&Tensor],
        workspace: Option<Box<Workspace>>,
    ) -> Option<Result<Outputs>> {
        let mut workspace = workspace.unwrap_or_default();
        let result = program.run(arguments, &mut workspace);
        self.state.lock().workspaces.push(workspace);
        result
    }

    /// Completes a call that was traced, and learns from it.
    fn settle(&self, arguments: &[&Tensor], outcome: Outcome) -> Result<Outputs> {
        let (recording, observed, _variables) = match outcome {
            Outcome::Recorded { recording, observed, variables } => (recording, observed, variables),
            Outcome::Ran { outputs, fallback } => {
                fallback.inspect(|_| self.reset(fallback));
                return Ok(outputs);
            }
        };
        let earlier = |entry: &Entry| (Arc::clone(&entry.program), !entry.confirmed && entry.is_current());
        let earlier = self.state.lock().find(arguments).map(earlier);
        let (program, confirmed, contradicted) = match earlier {
            Some((program, _)) if program.recording == recording => (program, true, false),
            earlier => {
                let should_have_agreed = earlier.is_some_and(|(_, on_trial)| on_trial);
                (Arc::new(Program::compile(recording, &self.preludes)?), false, should_have_agreed)
            }
        };

        let mut state = self.state.lock();
        let replaced = state.find(arguments).is_some().then(|| state.entries.remove(0));
        let evicted = (state.entries.len() >= MAX_PROGRAMS).then(|| state.entries.pop());
        let specs = arguments.iter().map(|argument| argument.spec.clone()).collect();
        state
            .entries
            .insert(0, Entry { arguments: specs, program: Arc::clone(&program), observed, confirmed });
        let workspace = state.workspaces.pop();
        drop((state, replaced, evicted));

        let result = self.run(&program, arguments, workspace).expect("the trace keeps its variables alive");
        if contradicted {
            self.reset(Some(Fallback::ReadsHostState));
        }
        result
    }

    fn reset(&self, fallback: Option<Fallback>) {
        let old = mem::replace(&mut *self.state.lock(), State { fallback, ..State::default() });
        drop(old);
    }
}
