use std::panic::{self, AssertUnwindSafe};
use std::thread;

use quadrel::prelude::*;

use crate::support::{assert_close, assert_mentions, assert_within, bits, device, values};

#[test]
fn memory_is_counted_exactly() {
    let device = device();
    let floats = Tensor::zeros([10, 10], &device);
    let flags = floats.greater(0.0);
    let empty = Tensor::zeros([0, 7], &device);
    let memory = device.memory();
    assert_eq!((memory.tensors, memory.buffers, memory.live_bytes), (3, 3, 500));

    assert_eq!(floats.dispose().bytes_freed, 400);
    drop((flags, empty));
    let memory = device.memory();
    assert_eq!((memory.tensors, memory.buffers, memory.live_bytes, memory.peak_bytes), (0, 0, 0, 500));
}

#[test]
fn tensors_move_between_threads_and_the_peak_covers_them_all() {
    let device = device();
    let on_another_thread =
        |len: usize| thread::scope(|scope| scope.spawn(|| Tensor::ones([len], &device)).join().unwrap());
    drop(Tensor::ones([100], &device));
    let theirs = on_another_thread(60);
    assert_eq!(device.memory().peak_bytes, 400);

    let sum = Tensor::ones([60], &device) + &theirs;
    assert_close(&sum, &[2.0; 60]);
    drop((sum, theirs));
    assert_eq!((device.memory().live_bytes, device.memory().peak_bytes), (0, 720));
}

#[test]
fn gathering_rows_by_host_indices_is_a_gather() -> Result<()> {
    let device = device();
    let ramp = |width: usize| Tensor::arange(6 * width, &device).cast(DType::F32).reshape([6, width]);
    let tensors = [ramp(3), ramp(5000), ramp(0), Tensor::arange(6, &device), ramp(3).greater(7.0)];
    for rows in [&[4, 1, 2, 3, 3, 0][..], &[3, 4, 5], &[]] {
        for (got, tensor) in Tensor::gather_rows(&tensors, rows)?.iter().zip(&tensors) {
            let want = tensor.gather(&Tensor::new(rows, &device), 0);
            assert_eq!((got.spec(), values(got)), (want.spec(), values(&want)));
        }
    }
    for index in [-1, 6] {
        let stray = Tensor::gather_rows(&tensors[..1], &[0, index])?;
        assert_eq!(stray[0].to_vec::<f32>(), Err(Error::IndexOutOfRange { index, len: 6 }));
    }
    let twice = |x: &Tensor| Ok(Tensor::gather_rows(std::slice::from_ref(x), &[1, 1])?[0].sum(..));
    assert_close(&grad(&ramp(1), twice)?, &[0.0, 2.0, 0.0, 0.0, 0.0, 0.0]);
    Ok(())
}

#[test]
fn trimming_frees_what_eager_ops_cached() {
    let device = device();
    let x = Tensor::ones([300, 300], &device);
    drop(x.matmul(&x));
    assert!(device.memory().cached_bytes > 0);
    device.trim();
    assert_eq!(device.memory().cached_bytes, 0);
}

#[test]
#[expect(clippy::reversed_empty_ranges, reason = "a negative end counts from the end")]
fn slices_mean_what_they_do_in_numpy() {
    let x = Tensor::arange(6, &device());
    let cases: [(Slice, &[f64]); 9] = [
        ((1..-1).into(), &[1.0, 2.0, 3.0, 4.0]),
        ((-2..).into(), &[4.0, 5.0]),
        ((4..=-1).into(), &[4.0, 5.0]),
        ((4..99).into(), &[4.0, 5.0]),
        ((-99..1).into(), &[0.0]),
        ((4..2).into(), &[]),
        (Slice::from(1..).step(2), &[1.0, 3.0, 5.0]),
        (Slice::from(4..1).step(-2), &[4.0, 2.0]),
        (Slice::from(..).step(-4), &[5.0, 1.0]),
    ];
    for (slice, want) in cases {
        assert_eq!(values(&x.slice(slice)), want, "{slice:?}");
    }
    let column = x.reshape([-1, 3]).slice((.., -1));
    assert_eq!((column.shape().to_vec(), values(&column)), (vec![2], vec![2.0, 5.0]));
}

#[test]
fn composite_ops_give_known_answers() -> Result<()> {
    let device = device();
    let x = Tensor::new([[1.0, 5.0, 3.0], [-2.0, 0.0, 8.0]], &device);
    assert_close(&x.mean(..), &[2.5]);
    assert_close(&x.variance(0), &[2.25, 6.25, 6.25]);
    assert_close(&x.std(0), &[1.5, 2.5, 2.5]);
    assert_close(&x.logsumexp(1), &[5.142932, 8.000381]);
    assert_close(&x.clip(0.0, 4), &[1.0, 4.0, 3.0, 0.0, 0.0, 4.0]);
    assert_close(&x.greater(4.0).any(0), &[0.0, 1.0, 1.0]);
    assert_close(&x.all(1), &[1.0, 0.0]);
    assert_close(&x.top_k(2).0, &[5.0, 3.0, 8.0, 0.0]);
    assert_close(&x.take_along_axis(&x.argsort(1), 1), &[1.0, 3.0, 5.0, -2.0, 0.0, 8.0]);
    assert_close(&x.slice(0).pad([(1, 2)], 9.0), &[9.0, 1.0, 5.0, 3.0, 9.0, 9.0]);
    assert_close(&x.slice_update((.., 0), 7.0), &[7.0, 5.0, 3.0, 7.0, 0.0, 8.0]);
    assert_close(&Tensor::stack(x.unstack(1), 0)?, &[1.0, -2.0, 5.0, 0.0, 3.0, 8.0]);
    assert_close(&x.split([1, 2], 1)[1], &[5.0, 3.0, 0.0, 8.0]);
    assert_close(&x.slice(0).matmul(&x.t()), &[35.0, 22.0]);
    assert_close(&x.greater(2.0).select(1, 0.5), &[0.5, 1.0, 1.0, 0.5, 0.5, 1.0]);
    assert_close(&Tensor::linspace(1.0, 2.0, 3, &device), &[1.0, 1.5, 2.0]);
    assert_close(&Tensor::eye(2, &device), &[1.0, 0.0, 0.0, 1.0]);
    assert_close(&Tensor::zeros([0, 4], &device).pad([(1, 0), (0, 0)], 0.0), &[0.0; 4]);
    assert_eq!(x.pow(2).to_vec::<f32>()?, [1.0, 25.0, 9.0, 4.0, 0.0, 64.0]);
    Ok(())
}

#[test]
fn tensors_print_readably() {
    let device = device();
    assert_eq!(Tensor::new(1.5, &device).to_string(), "f32[] 1.5");
    assert_eq!(Tensor::new([true, false], &device).to_string(), "bool[2] [ true, false]");
    assert_eq!(Tensor::zeros([2, 0], &device).to_string(), "f32[2, 0] []");
    assert_eq!(Tensor::new([1e-9, f32::NAN], &device).to_string(), "f32[2] [1.000e-9,      NaN]");
    assert_eq!(format!("{:.1}", Tensor::new([0.26], &device)), "f32[1] [0.3]");
    let matrix = Tensor::new([[1.0, -2.25], [30.0, 4.0]], &device);
    assert_eq!(matrix.to_string(), "f32[2, 2]\n[[ 1.00, -2.25],\n [30.00,  4.00]]");
    assert_eq!(Tensor::arange(1000, &device).to_string(), "i32[1000] [  0,   1,   2, ..., 997, 998, 999]");
}

#[test]
fn a_wrong_shape_panics_with_the_op_and_the_shapes() {
    let x = Tensor::ones([2, 3], &device());
    let message = panic::catch_unwind(AssertUnwindSafe(|| x.matmul(&x))).unwrap_err();
    let want = "matmul(f32[2, 3], f32[2, 3]): the left has 3 columns, but the right has 2 rows";
    assert_eq!(message.downcast_ref::<String>().unwrap(), want);
}

#[test]
fn checked_turns_every_misuse_into_an_error() {
    let (device, other) = (device(), device());
    let x = Tensor::ones([2, 3], &device);
    let cases: [(&dyn Fn() -> Tensor, &str); 15] = [
        (&|| &x + x.t(), "do not broadcast"),
        (&|| &x + x.cast(DType::I32), "types differ"),
        (&|| x.cast(DType::I32).exp(), "not defined for i32"),
        (&|| &x * Tensor::ones([], &other), "different devices"),
        (&|| x.sum(2), "no axis 2"),
        (&|| x.sum([1, -1]), "named twice"),
        (&|| x.reshape([4, -1]), "cannot take shape"),
        (&|| x.slice(2), "no index 2"),
        (&|| x.slice(Slice::from(..).step(0)), "step cannot be 0"),
        (&|| x.slice(..0).max(0), "empty"),
        (&|| x.top_k(4).0, "cannot take 4"),
        (&|| x.split([1, 1], 1).remove(0), "do not add up"),
        (&|| x.reshape([x.dim(7)]), "no axis 7"),
        (&|| x.sum(..).softmax(0).argmax(0).take_along_axis(&x, 0), "no axis 0"),
        (&|| Tensor::new(vec![vec![1.0], vec![1.0, 2.0]], &device), "rows of equal length"),
    ];
    for (misuse, explanation) in cases {
        assert_mentions(checked(|| Ok(misuse())), &[explanation]);
    }
    assert_mentions(x.to_vec::<i32>(), &["f32[2, 3]", "as i32"]);
    assert_mentions(x.to_scalar::<f32>(), &["exactly one element"]);
    assert_mentions(Tensor::from_slice(&[1.0], [2, 2], &device), &["4 values", "got 1"]);
    assert_eq!(device.memory().tensors, 1);
}

#[test]
fn faults_in_data_travel_to_the_readback() {
    let device = device();
    let x = Tensor::ones([3, 2], &device);
    for index in [3, -1] {
        let stray = (x.gather(&Tensor::new([0, index], &device), 0) + 1.0).sum(0);
        assert_eq!(*stray.shape(), [2]);
        assert_eq!(stray.to_vec::<f32>(), Err(Error::IndexOutOfRange { index, len: 3 }));
    }
    for shape in [[1 << 30, 1 << 30], [usize::MAX, 2]] {
        let huge = Tensor::zeros(shape, &device).sum(1);
        assert!(matches!(huge.to_vec::<f32>(), Err(Error::OutOfMemory { .. } | Error::DeviceLimit { .. })));
    }
    assert_close(&x.sum(..), &[6.0]);
}

#[test]
fn variables_share_copy_and_deep_copy() -> Result<()> {
    let device = device();
    let original = Variable::new(&Tensor::ones([4], &device))?;
    let (share, copy) = (original.share(), original.copy());
    assert_eq!(device.memory().live_bytes, 16);
    let deep = original.deep_copy()?;
    assert_eq!(device.memory().live_bytes, 32);

    share.update(|value| value * 2.0)?;
    assert_eq!([&original, &copy, &deep].map(|variable| values(&variable.value())[0]), [2.0, 1.0, 1.0]);
    assert_mentions(copy.assign(&Tensor::ones([5], &device)), &["f32[4]", "f32[5]"]);
    assert_eq!((share.dispose().bytes_freed, original.dispose().bytes_freed), (0, 16));
    Ok(())
}

#[test]
fn random_draws_are_seeded_and_well_distributed() -> Result<()> {
    let device = device();
    let rng = Rng::new(0, &device)?;
    let twin = rng.copy();
    let first = bits(&rng.uniform([64]));
    assert_ne!(bits(&rng.uniform([64])), first);
    assert_eq!(bits(&twin.uniform([64])), first);
    assert_ne!(bits(&Rng::new(1, &device)?.uniform([64])), first);

    let count = 200_000;
    let moments = |x: Tensor| [values(&x.mean(..))[0], values(&x.std(..))[0]];
    assert_within(&moments(rng.uniform([count])), &[0.5, 0.2887], 0.0, 0.003, "uniform");
    assert_within(&moments(rng.normal([count])), &[0.0, 1.0], 0.0, 0.01, "normal");
    assert_within(&moments(rng.truncated_normal([count])), &[0.0, 0.8796], 0.0, 0.01, "truncated");
    assert_within(&moments(rng.integers([count], 3)), &[1.0, 0.8165], 0.0, 0.01, "integers");
    let (a, b) = (rng.normal([count]), rng.normal([count]));
    let correlations = [(&a * b).mean(..), (a.slice(1..) * a.slice(..-1)).mean(..)];
    assert_within(&values(&Tensor::stack(correlations, 0)?), &[0.0; 2], 0.0, 0.01, "correlation");

    let mut order = rng.permutation(50).to_vec::<i32>()?;
    assert!(!order.is_sorted());
    order.sort_unstable();
    assert!(order.into_iter().eq(0..50));
    Ok(())
}
