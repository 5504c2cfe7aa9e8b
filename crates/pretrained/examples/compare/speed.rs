//! How near generation comes to the speed at which memory can be read.

use std::hint::black_box;
use std::num::NonZero;
use std::thread;
use std::time::Instant;

use quadrel::prelude::*;
use quadrel_pretrained::gpt2::Gpt2;

use crate::reference::Reference;

/// Far more than any cache holds.
const PROBE_BYTES: usize = 1 << 30;
/// The bandwidth of a shared machine drifts, so it is measured again after this many tokens.
const TOKENS_PER_PROBE: usize = 10;

pub fn report(gpt2: &mut Gpt2, prompts: &[Vec<i32>], reference: &Reference) -> Result<()> {
    // A token reads every weight, but just one position's embedding.
    let count = gpt2.model.count_params() - (gpt2.config.n_positions - 1) * gpt2.config.n_embd;
    let (bytes, probe) = ((count * size_of::<f32>()) as f64, Probe::new()?);
    println!("\nA token reads {:.0} MB of weights.", bytes / 1e6);
    println!("prompt  ms/token  GB/s  memory's  share  transformers  speed-up");
    for (prompt, text) in prompts.iter().zip(&reference.texts) {
        let mut tokens = gpt2.generate(prompt, |logits| logits.argmax(-1))?;
        let (mut times, mut bandwidths) = (Vec::new(), Vec::new());
        for index in 0..text.tokens.len() {
            if index % TOKENS_PER_PROBE == 0 {
                bandwidths.push(probe.bandwidth());
            }
            let start = Instant::now();
            tokens.next().transpose()?;
            times.push(start.elapsed().as_secs_f64());
        }
        let (seconds, bandwidth) = (median(times), median(bandwidths));
        println!(
            "{:6}  {:8.2}  {:4.1}  {:8.1}  {:4.0}%  {:12.2}  {:7.2}x",
            prompt.len(),
            seconds * 1e3,
            bytes / seconds / 1e9,
            bandwidth / 1e9,
            bytes / seconds / bandwidth * 100.0,
            text.seconds * 1e3,
            text.seconds / seconds,
        );
    }
    Ok(())
}

/// A large array for plain loops, and one for the backend.
struct Probe {
    words: Vec<u32>,
    floats: Tensor,
}

impl Probe {
    fn new() -> Result<Self> {
        let words = vec![1; PROBE_BYTES / size_of::<u32>()];
        let floats = ones([words.len()]);
        floats.check().map(|()| Self { words, floats })
    }

    /// In bytes a second on all cores, by the fastest of several ways to add up an array.
    fn bandwidth(&self) -> f64 {
        let plain =
            [read::<1>, read::<2>, read::<4>, read::<8>].map(|read| rate(|| on_all_cores(&self.words, read)));
        plain.into_iter().fold(rate(|| drop(self.floats.sum(..))), f64::max)
    }
}

fn rate(read: impl FnOnce()) -> f64 {
    let start = Instant::now();
    read();
    PROBE_BYTES as f64 / start.elapsed().as_secs_f64()
}

fn on_all_cores(words: &[u32], read: fn(&[u32])) {
    let share = words.len().div_ceil(thread::available_parallelism().map_or(1, NonZero::get));
    thread::scope(|scope| words.chunks(share).for_each(|share| drop(scope.spawn(move || read(share)))));
}

/// Goes through several parts side by side, since a core may fetch faster from more streams than one.
fn read<const STREAMS: usize>(words: &[u32]) {
    let (lines, _) = words.as_chunks::<16>();
    let (len, mut sums) = (lines.len() / STREAMS, [0u32; 16]);
    for at in 0..len {
        for stream in 0..STREAMS {
            sums = std::array::from_fn(|lane| sums[lane].wrapping_add(lines[stream * len + at][lane]));
        }
    }
    black_box(sums);
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}
