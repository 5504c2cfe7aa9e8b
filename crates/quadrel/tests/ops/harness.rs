use std::sync::LazyLock;

use proptest::prelude::*;
use quadrel::prelude::{Cpu, DType, Device, Result, Tape, Tensor};
use quadrel::{Replayer, SimdLevel};

use crate::support::oracle::Oracle;
use crate::support::{assert_within, bits, device, on_gpu, values};

pub static ORACLE: LazyLock<Device> = LazyLock::new(|| Device::new(Oracle));

/// For each SIMD level that this processor runs, a device with one thread and a device with three.
/// A GPU stands for both.
pub static DEVICES: LazyLock<Vec<[Device; 2]>> = LazyLock::new(|| {
    if on_gpu() {
        let gpu = device();
        return vec![[gpu.clone(), gpu]];
    }
    let device = |level, threads| Device::new(Cpu::default().simd(level).unwrap().threads(threads).unwrap());
    SimdLevel::available().iter().map(|&level| [1, 3].map(|threads| device(level, threads))).collect()
});

/// A tensor that can be put on any device.
#[derive(Clone, Debug)]
pub struct Host {
    pub shape: Vec<usize>,
    pub dtype: DType,
    pub values: Vec<f64>,
}

impl Host {
    /// Values spread over `range` in an order that `seed` scrambles.
    pub fn new(shape: &[usize], dtype: DType, range: std::ops::Range<f64>, seed: u32) -> Self {
        let count = shape.iter().product::<usize>() as u32;
        let unit = |index: u32| {
            let step = f64::from(index) + f64::from(seed % 1000);
            (step * step * std::f64::consts::SQRT_2 + f64::from(seed) * std::f64::consts::FRAC_1_PI).fract()
        };
        let values = (0..count).map(|index| range.start + unit(index) * (range.end - range.start));
        let values = values.map(|value| if dtype.is_float() { value } else { value.floor() }).collect();
        Self { shape: shape.to_vec(), dtype, values }
    }

    pub fn floats(shape: &[usize], seed: u32) -> Self {
        Self::new(shape, DType::F32, -2.0..2.0, seed)
    }

    pub fn of(shape: &[usize], dtype: DType, seed: u32) -> Self {
        match dtype {
            DType::F32 | DType::F16 | DType::BF16 => Self { dtype, ..Self::floats(shape, seed) },
            DType::I32 | DType::I8 => Self::new(shape, dtype, -9.0..10.0, seed),
            DType::Bool => Self::new(shape, dtype, 0.0..2.0, seed),
        }
    }

    pub fn indices(shape: &[usize], len: usize, seed: u32) -> Self {
        Self::new(shape, DType::I32, 0.0..len as f64, seed)
    }

    pub fn on(&self, device: &Device) -> Tensor {
        fn upload<T: quadrel::Element>(
            host: &Host,
            device: &Device,
            convert: fn(f64) -> T,
        ) -> Result<Tensor> {
            Tensor::from_slice(
                &host.values.iter().copied().map(convert).collect::<Vec<_>>(),
                &host.shape[..],
                device,
            )
        }
        match self.dtype {
            DType::F32 => upload(self, device, |value| value as f32),
            DType::I32 => upload(self, device, |value| value as i32),
            DType::F16 => upload(self, device, quadrel::f16::from_f64),
            DType::BF16 => upload(self, device, quadrel::bf16::from_f64),
            DType::I8 => upload(self, device, |value| value as i8),
            DType::Bool => upload(self, device, |value| value != 0.0),
        }
        .unwrap()
    }
}

pub fn upload(inputs: &[Host], device: &Device) -> Vec<Tensor> {
    inputs.iter().map(|input| input.on(device)).collect()
}

/// Checks `op` against the oracle at every SIMD level. Replaying it, with its inputs as arguments or with the
/// last one held like a weight, and changing the number of threads, must not change a bit.
///
/// An element may be off by a millionth of itself, about 8 units in the last place, plus `absolute`.
pub fn check(what: &str, inputs: &[Host], absolute: f64, op: impl Fn(&[Tensor]) -> Tensor) {
    let want = op(&upload(inputs, &ORACLE));
    for [serial, parallel] in DEVICES.iter() {
        let what = format!("{what} on {serial}");
        let eager = op(&upload(inputs, serial));
        assert_eq!(eager.spec(), want.spec(), "{what}");
        assert_within(&values(&eager), &values(&want), 1e-6, absolute, &what);

        let inputs = upload(inputs, parallel);
        assert!(bits(&op(&inputs)) == bits(&eager), "{what}: threads changed the result");
        for arguments in [inputs.len(), inputs.len() - 1] {
            let (arguments, held) = inputs.split_at(arguments);
            let (replayer, arguments) = (Replayer::default(), arguments.iter().collect::<Vec<_>>());
            for _ in 0..3 {
                let traced = |x: &[&Tensor]| {
                    Ok(op(&x.iter().copied().chain(held).cloned().collect::<Vec<_>>()).into())
                };
                let replayed = replayer.call(&arguments, traced).unwrap();
                assert!(
                    bits(&replayed[0]) == bits(&eager),
                    "{what}: replay changed the result\n{}",
                    replayer.explain()
                );
            }
            assert!(replayer.explain().starts_with("replays"), "{what}");
        }
    }
}

/// [`check`] of `op` and of its gradients.
pub fn check_with_gradients(what: &str, inputs: &[Host], absolute: f64, op: impl Fn(&[Tensor]) -> Tensor) {
    check(what, inputs, absolute, &op);
    check(&format!("the gradients of {what}"), inputs, absolute, |x| gradients_of(x, &op));
}

/// The gradients of all float inputs, end to end, for a loss that weighs neighbouring elements differently.
pub fn gradients_of(x: &[Tensor], op: impl Fn(&[Tensor]) -> Tensor) -> Tensor {
    let tape = Tape::start();
    let y = op(x).flatten();
    let weights = (Tensor::arange(y.count(), y.device()) * 7 % 11 - 5).cast(DType::F32) / 4.0;
    let gradients = tape.gradients(&(y * weights).sum(..), x.iter().filter(|x| x.dtype() == DType::F32));
    Tensor::concat(gradients.unwrap().iter().map(Tensor::flatten), 0).unwrap()
}

/// Lengths around the edges of vectors and tiles, and the degenerate ones.
pub fn length() -> impl Strategy<Value = usize> {
    prop_oneof![1 => Just(0), 4 => Just(1), 12 => 2..10usize, 5 => prop::sample::select(&[15, 16, 17, 31, 33, 63, 64, 65, 130][..])]
}

pub fn shape(ranks: std::ops::RangeInclusive<usize>, max_count: usize) -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(length(), ranks)
        .prop_filter("small", move |shape| shape.iter().product::<usize>() <= max_count)
}

/// A shape, and one of its axes.
pub fn shape_and_axis(max_count: usize) -> impl Strategy<Value = (Vec<usize>, usize)> {
    (shape(1..=4, max_count), 0..12usize)
        .prop_map(|(shape, axis)| (axis % shape.len(), shape))
        .prop_map(|(axis, shape)| (shape, axis))
}

pub fn dtype() -> impl Strategy<Value = DType> {
    prop::sample::select(&[DType::F32, DType::I32, DType::Bool][..])
}

/// A shape that broadcasts to `shape`. The bits of `choice` say which axes are dropped or have length 1.
pub fn thinned(shape: &[usize], choice: u8) -> Vec<usize> {
    let kept = shape.iter().enumerate().map(|(axis, &len)| if choice >> axis & 1 == 1 { 1 } else { len });
    kept.skip(usize::from(choice >> 6).saturating_sub(1)).collect()
}
