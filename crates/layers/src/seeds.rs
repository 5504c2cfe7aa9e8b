use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use quadrel_core_tensor::Result;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::Layer;

/// The stream from which a seeded layer draws a seed for each weight, generator and shuffle inside it.
pub struct Seeds {
    seed: u64,
    stream: Mutex<ChaCha8Rng>,
}

/// How far a seeded layer has come in its stream of seeds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SeedPosition {
    /// What it was seeded with.
    pub seed: u64,
    /// The number of 32-bit words that it has drawn.
    pub words: u64,
}

impl Seeds {
    pub fn at(SeedPosition { seed, words }: SeedPosition) -> Self {
        let mut stream = ChaCha8Rng::seed_from_u64(seed);
        stream.set_word_pos(words.into());
        Self { seed, stream: Mutex::new(stream) }
    }

    /// The next of `seeds`, or an unpredictable one.
    pub fn draw(seeds: Option<&Self>) -> u64 {
        seeds.map_or_else(|| RandomState::new().hash_one(()), |seeds| seeds.stream.lock().random())
    }

    fn position(&self) -> SeedPosition {
        SeedPosition { seed: self.seed, words: self.stream.lock().get_word_pos() as u64 }
    }
}

impl Clone for Seeds {
    fn clone(&self) -> Self {
        Self::at(self.position())
    }
}

impl Layer {
    /// `None` unless it was [`seeded`](crate::IntoLayer::seeded).
    pub fn seed_position(&self) -> Option<SeedPosition> {
        Some(self.core.as_ref()?.settings().seeds?.position())
    }

    /// Makes it draw the seeds that followed this position.
    pub fn set_seed_position(&self, position: SeedPosition) -> Result<()> {
        let seeds = Some(Arc::new(Seeds::at(position)));
        self.core("set_seed_position").map(|core| core.edit(|settings| settings.seeds = seeds))
    }
}
