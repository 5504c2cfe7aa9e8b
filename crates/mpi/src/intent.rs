//! What a rank is about to do. MPI hangs where ranks make different calls, so they compare these first.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Intent {
    Gather,
    Sum,
    Broadcast,
    Fail,
    Leave,
}

/// An intent, with the value that it gathers or the length of the message that follows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Notice(pub Intent, pub u64);

impl Notice {
    pub fn words(self) -> [u64; 2] {
        [self.0 as u64, self.1]
    }

    pub fn from_words(&[intent, value]: &[u64; 2]) -> Self {
        use Intent::*;
        Self([Gather, Sum, Broadcast, Fail, Leave][intent as usize], value)
    }

    /// Whether two ranks can go on together.
    pub fn suits(self, other: Self) -> bool {
        if self.0 == Intent::Sum { self == other } else { self.0 == other.0 }
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Intent::Gather => write!(f, "is between two steps"),
            Intent::Sum => write!(f, "has {} values to sum", self.1),
            Intent::Broadcast => write!(f, "is at the start or the end of an epoch"),
            Intent::Fail => write!(f, "has failed"),
            Intent::Leave => write!(f, "has left"),
        }
    }
}
