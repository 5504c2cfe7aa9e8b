use quadrel::prelude::*;

use crate::harness::check;

#[test]
#[rustfmt::skip]
fn batch_normalization() {
    check([
        case!(BatchNormalization::new(), [5, 3] => [5, 3]).gives_mask().keras(2.18490).keras_in_training(4.93036),
        case!(BatchNormalization::new().axis(1).momentum(0.6).epsilon(0.1).center(false), [2, 3, 2, 4] => [2, 3, 2, 4]).gives_mask().keras(-7.66094).keras_in_training(-3.58450),
        case!(BatchNormalization::new().momentum(0.6).scale(false), [2, 4, 3] => [2, 4, 3]).masked([0]).gives_mask().keras(-1.83267).keras_in_training(-0.05833),
        case!(BatchNormalization::new().momentum(0.6).renorm(true).renorm_momentum(0.7).renorm_clipping(RenormClipping::new().rmin(0.9).rmax(1.2).dmax(0.8)), [5, 6] => [5, 6]).gives_mask().stops_gradients().keras(-0.59979).keras_in_training(-0.72895),
    ]);
}

#[test]
#[rustfmt::skip]
fn normalization_of_each_sample() {
    check([
        case!(LayerNormalization::new(), [2, 3, 4] => [2, 3, 4]).masked([0]).gives_mask().keras(-2.58290),
        case!(LayerNormalization::new().axis([3, 1]).epsilon(0.1).center(false), [2, 3, 2, 4] => [2, 3, 2, 4]).gives_mask().keras(1.64257),
        case!(LayerNormalization::new().rms_scaling(true), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(4.38680),
        case!(GroupNormalization::new().groups(2), [2, 3, 2, 6] => [2, 3, 2, 6]).gives_mask().keras(-2.31383),
        case!(GroupNormalization::new().groups(-1).axis(1).scale(false), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(6.19979),
        case!(RMSNormalization::new().epsilon(0.3), [2, 3, 4] => [2, 3, 4]).keras(1.60757),
        case!(RMSNormalization::new().axis([1, 2]), [2, 3, 4] => [2, 3, 4]).keras(1.65016),
        case!(UnitNormalization::new().axis([1, 2]), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(0.72085),
    ]);
}

#[test]
#[rustfmt::skip]
fn fixed_scaling() {
    check([
        case!(Rescaling::new(0.5).offset(-1.0), [2, 3, 4] => [2, 3, 4]).gives_mask().keras(-0.68483),
        case!(Rescaling::new([0.5, 2.0, 3.0]), [2, 4, 3] => [2, 4, 3]).input(0, |x| x.cast(DType::I32)).gives_mask().keras(2.94375),
        case!(Normalization::new().axis([1, 3]), [2, 3, 2, 4] => [2, 3, 2, 4]).gives_mask().keras(9.31532),
        case!(Normalization::new().mean([0.5, -1.0, 2.0]).variance([0.3, 2.0, 4.0]), [2, 4, 3] => [2, 4, 3]).gives_mask().keras(-0.36417),
        case!(Normalization::new().axis([]).mean(0.3).variance(2.5).invert(true), [2, 4, 3] => [2, 4, 3]).gives_mask().keras(3.64363),
    ]);
}
