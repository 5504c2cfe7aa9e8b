//! Each fault is a typed error: never a panic, and never stale data.

use std::env;
use std::process::Command;

use quadrel::gpu::{Exchange, wgpu};
use quadrel::prelude::*;

use crate::support::gpu::ADAPTER;
use crate::support::{assert_close, bits, classification, classifier, weight_bits};
use crate::{Gpu, gpu, texture};

#[test]
fn a_budget_trims_the_pool_first_and_then_fails_cleanly() -> Result<()> {
    let gpu = gpu!(budget: Some(1 << 20));
    for len in (1..60).map(|step| 2000 * step) {
        assert_close(&Tensor::ones([len], &gpu.device).sum(..), &[len as f64]);
        let counters = gpu.backend.counters();
        assert!(counters.live_bytes + counters.pooled_bytes <= 1 << 20);
    }
    let kept = Tensor::ones([150_000], &gpu.device);
    let refused = (&kept + 1.0).to_vec::<f32>();
    assert!(
        matches!(refused, Err(Error::OverBudget { requested, live, .. }) if requested == live && live >= 600_000)
    );
    assert_close(&kept.sum(..), &[150_000.0]);
    Ok(())
}

#[test]
fn a_step_that_runs_out_of_memory_leaves_the_weights_as_they_were() -> Result<()> {
    let gpu = gpu!(budget: Some(1 << 20));
    let ((x, y), mut model) = (classification(6000, &gpu.device), classifier(1, &gpu.device)?);
    let _ballast = Tensor::ones([100_000], &gpu.device);
    let before = weight_bits(&model);
    assert!(matches!(model.train_on_batch(&x, &y), Err(Error::OverBudget { .. })));
    assert_eq!(weight_bits(&model), before);
    model.train_on_batch(x.slice(..100), y.slice(..100)).map(drop)
}

#[test]
fn indices_that_cannot_be_proved_in_range_are_read_and_checked() -> Result<()> {
    let gpu = gpu!();
    let (table, known) = (gpu.normal([5, 8], 1), Tensor::new([0, 4, 2, 2, 1], &gpu.device));
    let readbacks =
        |indices: &Tensor| gpu.count(|it| [it.readbacks], || table.gather(indices, 0).check().unwrap());
    assert_eq!(
        [readbacks(&known.flip(0)), readbacks(&table.argmax(0)), readbacks(&(&known * 1))],
        [[0], [0], [1]]
    );
    assert_eq!(table.gather(&(known * 2), 0).check(), Err(Error::IndexOutOfRange { index: 8, len: 5 }));
    Ok(())
}

#[test]
fn a_failed_submit_gives_no_stale_data_and_the_device_lives() -> Result<()> {
    let Some((gpu, device, _)) = Gpu::adopted() else { return Ok(()) };
    let theirs = texture(&device, [8, 8], wgpu::TextureFormat::Rgba32Float);
    let x = gpu.normal([8, 8, 4], 1);
    x.write_texture(&theirs)?;
    assert_eq!(bits(&Tensor::from_texture(&theirs, &gpu.device)?), bits(&x));

    theirs.destroy();
    assert!(matches!(Tensor::from_texture(&theirs, &gpu.device), Err(Error::DeviceFailed { .. })));
    assert!(matches!(x.write_texture(&theirs), Err(Error::DeviceFailed { .. })));
    assert_eq!(bits(&(&x * 1.0)), bits(&x));
    Ok(())
}

#[test]
fn a_lost_device_is_an_error_everywhere() -> Result<()> {
    let Some((gpu, device, _)) = Gpu::adopted() else { return Ok(()) };
    let ((x, y), mut model) = (classification(2000, &gpu.device), classifier(1, &gpu.device)?);
    (0..3).try_for_each(|_| model.predict(&x).map(drop))?;
    device.destroy();

    assert_eq!(x.to_vec::<f32>(), Err(Error::DeviceLost));
    assert_eq!(pollster::block_on(x.to_vec_async::<f32>()), Err(Error::DeviceLost));
    assert_eq!(x.cos().check(), Err(Error::DeviceLost));
    assert_eq!(gpu.normal([50, 50], 1).to_vec::<f32>(), Err(Error::DeviceLost));
    assert_eq!(model.predict(&x).unwrap_err().cause(), &Error::DeviceLost);
    assert_eq!(model.fit(&x, &y).run().unwrap_err().cause(), &Error::DeviceLost);
    assert_eq!(model.dispose()?.num_disposed_variables, 4);
    assert_close(&Tensor::ones([9], &gpu!().device).sum(..), &[9.0]);
    Ok(())
}

/// The default device is chosen once for each process, so this runs itself in others.
#[test]
fn the_default_device_follows_the_environment_and_says_why_it_cannot() {
    const CHILD: &str = "QUADREL_TEST_CHILD";
    if env::var_os(CHILD).is_some() {
        return println!(
            "{} gives {:?}",
            default_device(),
            (tensor([1.0; 8]) + 1.0).sum(..).to_scalar::<f32>()
        );
    }
    let run = |backend: &str, adapter: &str| {
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["the_default_device_follows", "--nocapture"]).envs([
            (CHILD, ""),
            ("QUADREL_BACKEND", backend),
            ("WGPU_ADAPTER_NAME", adapter),
        ]);
        String::from_utf8(child.output().unwrap().stdout).unwrap()
    };
    let mut cases = vec![
        (run("cpu", ""), ["CPU (", "Ok(16.0)"]),
        (run("", "no such adapter"), ["CPU (", "Ok(16.0)"]),
        (run("wgpu", "no such adapter"), ["Err(NoDevice", "no such adapter"]),
        (run("cuda", ""), ["Err(NoDevice", "must be `cpu` or `wgpu`"]),
    ];
    let info = ADAPTER.as_ref().map(wgpu::Adapter::get_info);
    if let Some(info) = &info {
        cases.push((run(" WGPU ", &info.name), [&info.name, "Ok(16.0)"]));
        cases.push((
            run("", &info.name),
            [if Wgpu::is_hardware(info) { &info.name } else { "CPU (" }, "Ok(16.0)"],
        ));
    }
    for (output, parts) in cases {
        assert!(parts.iter().all(|part| output.contains(part)), "{output:?} lacks one of {parts:?}");
    }
}
