//! Moving between devices, and exchanging with an application.

use quadrel::Spec;
use quadrel::gpu::{Exchange, wgpu};
use quadrel::prelude::*;

use crate::support::{
    assert_close, assert_mentions, assert_within, bits, classification, classifier, values, weight_bits,
};
use crate::{Gpu, gpu, texture};

#[test]
fn a_model_moves_with_its_optimizer_and_trains_on_as_it_would_have() -> Result<()> {
    let (gpu, cpu) = (gpu!(), Device::new(Cpu::default()));
    let _checks = [gpu.device.leak_check(), cpu.leak_check()];
    let ((x, y), mut model) = (classification(200, &cpu), classifier(1, &cpu)?);
    let head = model.pop()?;
    model = model.add(Dropout::new(0.2)).add(BatchNormalization::new()).add(head);
    model.fit(&x, &y).verbose(false).run()?;

    let mut moved = model.to_device(&gpu.device)?;
    assert_eq!(weight_bits(&moved), weight_bits(&model));
    assert_mentions(moved.predict(&x), &["to_device"]);
    moved.fit(x.to_device(&gpu.device), y.to_device(&gpu.device)).epochs(2).verbose(false).run()?;
    model.fit(&x, &y).epochs(2).verbose(false).run()?;
    assert_within(
        &values(&moved.to_device(&cpu)?.predict(&x)?),
        &values(&model.predict(&x)?),
        0.0,
        1e-4,
        "after training",
    );
    Ok(())
}

#[test]
fn gradients_cross_devices() -> Result<()> {
    let (gpu, x) = (gpu!(), Tensor::new([1.0, 2.0], &Device::new(Cpu::default())));
    let gradient = grad(&x, |x| Ok((x * 3.0).to_device(&gpu.device).square().sum(..)))?;
    assert_eq!(gradient.device(), x.device());
    assert_close(&gradient, &[18.0, 36.0]);
    Ok(())
}

#[test]
fn readbacks_can_be_awaited_in_any_order_or_dropped() -> Result<()> {
    let gpu = gpu!();
    let started = [1.0, 2.0, 3.0].map(|value| Tensor::full([3000], value, &gpu.device).to_vec_async::<f32>());
    let [first, dropped, last] = started;
    drop(dropped);
    assert_eq!((pollster::block_on(last)?, pollster::block_on(first)?), (vec![3.0; 3000], vec![1.0; 3000]));
    assert_eq!(
        pollster::block_on(Tensor::new([1, 0], &gpu.device).equal(1).to_vec_async::<bool>())?,
        [true, false]
    );
    Ok(())
}

#[test]
fn textures_are_exchanged_without_the_host() -> Result<()> {
    let Some((gpu, device, queue)) = Gpu::adopted() else { return Ok(()) };
    let picture = texture(&device, [3, 2], wgpu::TextureFormat::Rgba8Unorm);
    let pixels: Vec<u8> = (0..24).map(|index| index * 10).collect();
    let layout = wgpu::TexelCopyBufferLayout { bytes_per_row: Some(12), ..Default::default() };
    queue.write_texture(picture.as_image_copy(), &pixels, layout, picture.size());

    let grey = texture(&device, [3, 2], wgpu::TextureFormat::R32Float);
    let exchange = || {
        let image = Tensor::from_texture(&picture, &gpu.device).unwrap();
        (image.mean_keep_dims(-1) * 255.0).write_texture(&grey).unwrap();
        (1.0 - image).write_texture(&picture).unwrap();
    };
    assert_eq!(gpu.count(|it| [it.readbacks], exchange), [0]);
    assert_close(&Tensor::from_texture(&grey, &gpu.device)?, &[15.0, 55.0, 95.0, 135.0, 175.0, 215.0]);
    assert_close(
        &(Tensor::from_texture(&picture, &gpu.device)?.slice((1, 2)) * 255.0),
        &[55.0, 45.0, 35.0, 25.0],
    );
    assert_mentions(gpu.normal([3, 2, 1], 1).write_texture(&grey), &["f32[2, 3, 1]", "f32[3, 2, 1]"]);
    assert_mentions(
        Tensor::from_texture(&texture(&device, [2, 2], wgpu::TextureFormat::R32Uint), &gpu.device),
        &["R32Uint"],
    );
    assert_mentions(Tensor::from_texture(&grey, &Device::new(Cpu::default())), &["a wgpu device"]);
    Ok(())
}

#[test]
fn buffers_are_exchanged_without_the_host() -> Result<()> {
    let Some((gpu, device, queue)) = Gpu::adopted() else { return Ok(()) };
    let usage = wgpu::BufferUsages::STORAGE | wgpu::BufferUsages::COPY_DST;
    let buffer = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 64,
        usage,
        mapped_at_creation: false,
    });
    queue.write_buffer(&buffer, 0, bytemuck::cast_slice(&[7i32; 16]));
    let read =
        |shape: &[usize]| Tensor::from_storage_buffer(&buffer, Spec::new(shape, DType::I32), &gpu.device);

    let before = read(&[3, 5])?;
    (&before + Tensor::arange(5, &gpu.device)).slice(..2).write_storage_buffer(&buffer)?;
    assert_eq!(gpu.backend.counters().readbacks, 0);
    assert_eq!(read(&[12])?.to_vec::<i32>()?, [7, 8, 9, 10, 11, 7, 8, 9, 10, 11, 7, 7]);
    assert_eq!(bits(&before), bits(&Tensor::full([3, 5], 7, &gpu.device)), "it was a copy");
    assert_mentions(read(&[17]), &["68 bytes", "64 bytes"]);
    Ok(())
}
