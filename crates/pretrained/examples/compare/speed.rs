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

pub fn report(gpt2: &mut Gpt2, prompts: &[Vec<i32>], reference: &Reference) -> Result<()> {
    // A token reads every weight, but just one position's embedding.
    let count = gpt2.model.count_params() - (gpt2.config.n_positions - 1) * gpt2.config.n_embd;
    let (bytes, bandwidth) = ((count * size_of::<f32>()) as f64, bandwidth()?);
    println!(
        "\nA token reads {:.0} MB of weights, and memory gives {:.1} GB/s.",
        bytes / 1e6,
        bandwidth / 1e9
    );
    println!("prompt  ms/token  GB/s  of memory  transformers  speed-up");
    for (prompt, text) in prompts.iter().zip(&reference.texts) {
        let tokens = gpt2.generate(prompt, |logits| logits.argmax(-1))?.take(reference.new_tokens);
        let times = tokens.map(|token| token.map(|_| Instant::now())).collect::<Result<Vec<_>>>()?;
        let Some(seconds) = median(times.windows(2).map(|pair| (pair[1] - pair[0]).as_secs_f64())) else {
            continue;
        };
        println!(
            "{:6}  {:8.2}  {:4.1}  {:8.0}%  {:12.2}  {:7.2}x",
            prompt.len(),
            seconds * 1e3,
            bytes / seconds / 1e9,
            bytes / seconds / bandwidth * 100.0,
            text.seconds * 1e3,
            text.seconds / seconds,
        );
    }
    Ok(())
}

/// In bytes a second on all cores, by the fastest of several ways to add up a large array.
fn bandwidth() -> Result<f64> {
    let words = vec![1; PROBE_BYTES / size_of::<u32>()];
    let plain = [read::<1>, read::<2>, read::<4>, read::<8>].map(|read| rate(|| on_all_cores(&words, read)));
    let floats = ones([words.len()]);
    floats.check()?;
    Ok(plain.into_iter().fold(rate(|| drop(floats.sum(..))), f64::max))
}

fn rate(read: impl Fn()) -> f64 {
    let once = |_| {
        let start = Instant::now();
        read();
        PROBE_BYTES as f64 / start.elapsed().as_secs_f64()
    };
    median((0..15).map(once)).unwrap_or_default()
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

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied()
}
