//! Loaders that fail, panic or are cut short.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use quadrel::prelude::*;

use crate::samples::linear_classifier;
use crate::support::{assert_mentions, device};

type Sample = (Tensor, i32);

/// Endless samples, loaded on every kind of thread. Each thread holds a share of `alive` for as long as it lives.
fn threaded(
    alive: &Arc<AtomicUsize>,
    device: &Device,
    fault: fn(usize) -> Result<()>,
) -> Dataset<(Array, Array)> {
    let (alive, device) = (Arc::clone(alive), device.clone());
    let load = move |index: usize| -> Result<Sample> {
        alive.fetch_add(1, Ordering::Relaxed);
        fault(index).map(|()| (Tensor::ones([4], &device), 1))
    };
    Dataset::from_generator(|| 0..).prefetch(2).parallel_map(3, load).shuffle(4, 0).batch(2).prefetch(2)
}

#[test]
fn a_loader_that_fails_or_panics_ends_fit_with_its_error_and_leaves_nothing() -> Result<()> {
    let failing = |index| if index == 20 { Err(Error::other("the disk is gone")) } else { Ok(()) };
    let panicking =
        |index| if index == 20 { std::panic::resume_unwind(Box::new("the disk is gone")) } else { Ok(()) };
    for fault in [failing, panicking] {
        let (device, alive) = (device(), Arc::default());
        let _check = device.leak_check();
        let (mut model, x, y) = linear_classifier(&device)?;
        assert_mentions(
            model.fit_dataset(&threaded(&alive, &device, fault)).verbose(false).run(),
            &["the disk is gone"],
        );
        assert_eq!(model.optimizer().unwrap().iterations()?, 8, "20 samples, less 3 in the buffer");
        let fit = model.fit(&x, &y).validation_dataset(&threaded(&alive, &device, fault));
        assert_mentions(fit.verbose(false).run(), &["the disk is gone"]);
        assert_eq!(Arc::strong_count(&alive), 1);
        model.train_on_batch(&x, &y)?;
    }
    Ok(())
}

#[test]
fn a_panic_at_any_stage_is_the_last_item() {
    fn give_up<T>() -> T {
        std::panic::resume_unwind(Box::new(String::from("gave up")))
    }
    let unopened = Dataset::<usize>::from_generator(give_up::<Vec<_>>);
    let unread = Dataset::range(9).map(|it| if it == 1 { give_up() } else { it });
    for dataset in [unopened, unread] {
        for dataset in
            [dataset.skip(5), dataset.prefetch(1), dataset.repeat(None).parallel_map(2, Ok), dataset]
        {
            assert_eq!(dataset.iter().last(), Some(Err(Error::LoaderPanicked { message: "gave up".into() })));
        }
    }
}

#[test]
fn stopping_early_ends_the_threads_and_little_is_read_ahead() -> Result<()> {
    let (device, alive) = (device(), Arc::default());
    let _check = device.leak_check();
    let (mut model, ..) = linear_classifier(&device)?;
    let stop = LambdaCallback::new().on_train_batch_end(|run| {
        if run.step() == 9 {
            run.stop_training();
        }
        Ok(())
    });
    model.fit_dataset(&threaded(&alive, &device, |_| Ok(()))).callback(stop).verbose(false).run()?;
    assert_eq!(Arc::strong_count(&alive), 1);
    assert!((20..=20 + 4 + 3 * 2 + 2 * 3).contains(&alive.load(Ordering::Relaxed)), "{alive:?}");
    Ok(())
}

#[test]
fn dropping_a_pass_interrupts_a_search_that_would_never_end() {
    let rare = Dataset::from_generator(|| 0_u64..).filter(|&it| it == 0).prefetch(1).prefetch(1);
    assert_eq!(rare.iter().next(), Some(Ok(0)));
}
