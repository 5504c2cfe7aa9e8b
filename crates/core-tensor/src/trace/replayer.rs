use std::fmt::Write;
use std::mem;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use quadrel_graph::{Result, Spec};
use thread_local::ThreadLocal;

use super::Fallback;
use super::prelude::Preludes;
use super::program::{Binding, Program};
use super::recorder::{self, Outcome};
use super::revision::Observed;
use crate::workspace::{Cache, Workspace};
use crate::{Outputs, Tensor, autodiff};

/// The most input signatures that one function keeps programs for.
const MAX_PROGRAMS: usize = 256;

/// The compiled forms of one function, for an owner that cannot hand the function over, as a model cannot
/// hand over itself. [`traced`](crate::traced) is the usual way in, and describes the rules.
#[derive(Default)]
pub struct Replayer {
    state: Mutex<State>,
    /// Boxed on first use: the table is large, and many models are cloned and dropped without running.
    sessions: OnceLock<Box<ThreadLocal<OwnLine<Mutex<Session>>>>>,
    preludes: Preludes,
    cache: Cache,
}

#[derive(Default)]
#[repr(align(128))]
struct OwnLine<T>(T);

#[derive(Default)]
struct State {
    /// The one that a thread last switched to comes first.
    entries: Vec<Arc<Entry>>,
    fallback: Option<Fallback>,
}

/// The arguments of one call, and which variant of the function takes them.
#[derive(Clone, Copy)]
struct Signature<'a> {
    variant: u64,
    arguments: &'a [&'a Tensor],
}

struct Entry {
    variant: u64,
    arguments: Vec<Spec>,
    program: Arc<Program>,
    observed: Vec<Observed>,
    /// Whether two traces have agreed.
    confirmed: bool,
}

/// What one thread ran last. Running that again writes to nothing that another thread uses.
#[derive(Default)]
struct Session {
    entry: Option<Arc<Entry>>,
    binding: Binding,
    workspace: Workspace,
}

impl Entry {
    #[inline]
    fn takes(&self, Signature { variant, arguments }: Signature<'_>) -> bool {
        let device = &self.program.recording.device;
        let like = |(spec, argument): (&Spec, &&Tensor)| argument.spec == *spec && argument.device == *device;
        (self.variant, self.arguments.len()) == (variant, arguments.len())
            && self.arguments.iter().zip(arguments).all(like)
    }

    #[inline]
    fn is_current(&self) -> bool {
        self.observed.iter().all(Observed::is_current)
    }

    #[inline]
    fn can_replay(&self, signature: Signature<'_>) -> bool {
        self.confirmed && self.takes(signature) && self.is_current()
    }
}

impl State {
    /// Moves the entry for these arguments to the front.
    fn find(&mut self, signature: Signature<'_>) -> Option<Arc<Entry>> {
        let position = self.entries.iter().position(|entry| entry.takes(signature))?;
        self.entries[..=position].rotate_right(1);
        self.entries.first().cloned()
    }
}

impl Session {
    fn switch_to(&mut self, entry: Option<Arc<Entry>>) {
        (self.entry, self.binding) = (entry, Binding::default());
        self.workspace.inputs.clear();
    }

    #[inline]
    fn run(&mut self, arguments: &[&Tensor], outputs: &mut Outputs, cache: &Cache) -> Option<Result<()>> {
        self.entry.as_ref()?.program.run(arguments, outputs, &mut self.binding, &mut self.workspace, cache)
    }
}

impl Replayer {
    /// The result of `function` on `arguments`, which may come from a replay without calling it. Every call
    /// must pass the same function.
    #[inline]
    pub fn call(
        &self,
        arguments: &[&Tensor],
        function: impl FnOnce(&[&Tensor]) -> Result<Outputs>,
    ) -> Result<Outputs> {
        self.call_variant(0, arguments, function)
    }

    /// Like [`call`](Self::call), for a family of functions that are told apart by a number.
    #[inline]
    pub fn call_variant(
        &self,
        variant: u64,
        arguments: &[&Tensor],
        function: impl FnOnce(&[&Tensor]) -> Result<Outputs>,
    ) -> Result<Outputs> {
        // An outer trace or a tape has to see each operation.
        if recorder::is_active() || autodiff::is_active() {
            return recorder::call(arguments, function);
        }
        let (signature, mut outputs) = (Signature { variant, arguments }, Outputs::new());
        if let Some(replayed) = self.replay(signature, &mut outputs) {
            return replayed.map(|()| outputs);
        }
        let eagerly = self.state.lock().fallback.is_some();
        self.settle(signature, recorder::record(arguments, eagerly, function)?)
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
        self.cache.ledger.bytes()
    }

    /// The kernels that run for each input signature seen, or why the function runs eagerly.
    pub fn explain(&self) -> String {
        let state = self.state.lock();
        if let Some(fallback) = state.fallback {
            return format!("runs eagerly: {fallback}\n");
        }
        let mut text = String::from(if state.entries.is_empty() { "has not been traced yet\n" } else { "" });
        for entry in &state.entries {
            let arguments: Vec<_> = entry.arguments.iter().map(Spec::to_string).collect();
            write!(text, "replays for ({})\n{}", arguments.join(", "), entry.program)
                .expect("a string takes anything");
        }
        text
    }

    #[inline]
    fn session(&self) -> &Mutex<Session> {
        &self.sessions.get_or_init(Box::default).get_or_default().0
    }

    /// The outputs are written in place, since passing them up from call to call takes as long as a small kernel.
    fn replay(
        &self,
        signature @ Signature { arguments, .. }: Signature<'_>,
        outputs: &mut Outputs,
    ) -> Option<Result<()>> {
        if let Err(error) = arguments.iter().try_for_each(|argument| argument.key().map(drop)) {
            return Some(Err(error));
        }
        let mut session = self.session().lock();
        if !session.entry.as_ref().is_some_and(|entry| entry.can_replay(signature)) {
            let entry = self.state.lock().find(signature);
            session.switch_to(entry.filter(|entry| entry.can_replay(signature)));
        }
        session.run(arguments, outputs, &self.cache)
    }

    /// Completes a call that was traced, and learns from it.
    fn settle(
        &self,
        signature @ Signature { variant, arguments }: Signature<'_>,
        outcome: Outcome,
    ) -> Result<Outputs> {
        let (recording, observed, _variables) = match outcome {
            Outcome::Recorded { recording, observed, variables } => (recording, observed, variables),
            Outcome::Ran { outputs, fallback } => {
                if fallback.is_some() && self.state.lock().fallback.is_none() {
                    self.reset(fallback);
                }
                return Ok(outputs);
            }
        };
        let earlier = self.state.lock().find(signature);
        let confirmed = earlier.as_ref().is_some_and(|earlier| earlier.program.recording == recording);
        let contradicted = !confirmed && earlier.as_ref().is_some_and(|it| !it.confirmed && it.is_current());
        let program = match earlier.filter(|_| confirmed) {
            Some(earlier) => Arc::clone(&earlier.program),
            None => Arc::new(Program::compile(recording, &self.preludes)?),
        };
        let specs = arguments.iter().map(|argument| argument.spec.clone()).collect();
        let entry = Arc::new(Entry { variant, arguments: specs, program, observed, confirmed });

        let mut state = self.state.lock();
        let replaced = state.find(signature).map(|_| state.entries.remove(0));
        let evicted = (state.entries.len() >= MAX_PROGRAMS).then(|| state.entries.pop());
        state.entries.insert(0, Arc::clone(&entry));
        drop((state, replaced, evicted));

        let (mut session, mut outputs) = (self.session().lock(), Outputs::new());
        session.switch_to(Some(entry));
        let result =
            session.run(arguments, &mut outputs, &self.cache).expect("the trace keeps its variables alive");
        drop(session);
        if contradicted {
            self.reset(Some(Fallback::ReadsHostState));
        }
        result.map(|()| outputs)
    }

    fn reset(&self, fallback: Option<Fallback>) {
        let old = mem::replace(&mut *self.state.lock(), State { entries: Vec::new(), fallback });
        drop(old);
        self.sessions
            .get()
            .into_iter()
            .flat_map(|all| all.iter())
            .for_each(|it| *it.0.lock() = Session::default());
        self.cache.free_large_arenas();
    }
}
