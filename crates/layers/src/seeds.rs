use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

/// The stream from which a seeded layer draws a seed for each weight, generator and shuffle inside it.
pub struct Seeds(Mutex<ChaCha8Rng>);

impl Seeds {
    pub fn new(seed: u64) -> Self {
        Self(Mutex::new(ChaCha8Rng::seed_from_u64(seed)))
    }

    /// The next of `seeds`, or an unpredictable one.
    pub fn draw(seeds: Option<&Self>) -> u64 {
        seeds.map_or_else(|| RandomState::new().hash_one(()), |seeds| seeds.0.lock().random())
    }
}

impl Clone for Seeds {
    fn clone(&self) -> Self {
        Self(Mutex::new(self.0.lock().clone()))
    }
}
