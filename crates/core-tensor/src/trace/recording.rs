use quadrel_graph::Graph;
use quadrel_graph::passes::simplify;

use crate::slots::{LockedSlots, SlotKey};
use crate::{Device, Tensor};

/// What one call of a function did. Two are equal only if they compute the same from the same variables.
#[derive(PartialEq)]
pub struct Recording {
    pub device: Device,
    pub graph: Graph,
    pub held: Vec<Held>,
}

impl Recording {
    pub fn new(device: Device, graph: &Graph, held: Vec<Held>) -> Self {
        Self { device, graph: simplify(graph), held }
    }
}

/// An input that is not an argument.
#[derive(Clone)]
pub enum Held {
    Variable(SlotKey),
    Tensor(Tensor),
}

impl Held {
    #[inline]
    pub fn value<'a>(&'a self, slots: &'a LockedSlots<'_>) -> &'a Tensor {
        match self {
            Self::Variable(slot) => &slots[*slot].value,
            Self::Tensor(tensor) => tensor,
        }
    }

    pub fn slot(&self) -> Option<SlotKey> {
        match self {
            Self::Variable(slot) => Some(*slot),
            Self::Tensor(_) => None,
        }
    }
}

impl PartialEq for Held {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Variable(a), Self::Variable(b)) => a == b,
            // A function may make its constants anew on each call.
            (Self::Tensor(a), Self::Tensor(b)) => {
                a.entry() == b.entry() || a.read_bytes(|a| b.read_bytes(|b| a == b)) == Ok(Ok(true))
            }
            _ => false,
        }
    }
}
