use crate::training;

/// The classes that files may name: the built-in ones, and your own.
#[derive(Clone, Default)]
pub struct Registry {
    pub(crate) training: training::Classes,
}
