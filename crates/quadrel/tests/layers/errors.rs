use quadrel::prelude::*;

use crate::support::{assert_mentions, device};

#[test]
fn a_mistake_names_the_layer_the_option_and_the_values() {
    let x = Tensor::ones([2, 4, 4, 3], &device());
    let mistakes: Vec<(Layer, &[&str])> = vec![
        (Conv2D::new(4, 5).into(), &["`conv2d`", "`kernel_size`", "[5, 5]", "f32[2, 4, 4, 3]"]),
        (Conv2D::new(4, 3).strides([1, 0]).into(), &["`strides`", "[1, 0]"]),
        (Conv2D::new(4, 3).groups(2).into(), &["`groups`", "3 channels", "got 2"]),
        (Conv1D::new(4, 3).into(), &["`conv1d`", "[batch, steps, channels]", "f32[2, 4, 4, 3]"]),
        (
            Conv2DTranspose::new(4, 3).output_padding(1).into(),
            &["`conv2d_transpose`", "`output_padding`", "[1, 1]"],
        ),
        (
            Conv2D::new(4, 3).kernel_constraint(UnitNorm::new().axis(4)).into(),
            &["`conv2d/kernel`", "`axis`", "[4]"],
        ),
        (Dense::new(4).bias_regularizer(L2::new(-1.0)).into(), &["`dense/bias`", "`l2`", "-1"]),
        (Dense::new(3).activation(Glu).into(), &["`activation`", "even", "[2, 4, 4, 3]"]),
        (MaxPooling2D::new(5).into(), &["`max_pooling2d`", "`pool_size`", "[5, 5]"]),
        (AdaptiveMaxPooling2D::new([2, 0]).into(), &["`output_size`", "[2, 0]"]),
        (
            EinsumDense::new("abcd,de->abce", [4, 5, 2]).into(),
            &["`einsum_dense`", "`output_shape`", "Some(5)"],
        ),
        (EinsumDense::new("ab,bc->ac", 2).into(), &["`equation`", "ab,bc->ac", "f32[2, 4, 4, 3]"]),
        (Embedding::new(1, 2).into(), &["`embedding`", "index 1", "length 1"]),
        (GroupNormalization::new().into(), &["`groups`", "3 channels", "32"]),
        (LayerNormalization::new().axis([3, -1]).into(), &["`axis`", "distinct", "[3, -1]"]),
        (RMSNormalization::new().axis(0).into(), &["`rms_normalization`", "batch axis"]),
        (Reshape::new([5, -1]).into(), &["`target_shape`", "48 elements", "[5, -1]"]),
        (Permute::new([1, 1, 2]).into(), &["`dims`", "[1, 1, 2]"]),
        (Cropping2D::new(2).into(), &["`cropping`", "[4, 4]", "(2, 2)"]),
        (LeakyReLU::new().negative_slope(-1.0).into(), &["`leaky_re_lu`", "`negative_slope`", "-1"]),
        (Rescaling::new([1.0, 2.0]).into(), &["`scale`", "[3]", "[1.0, 2.0]"]),
        (Normalization::new().mean(1.0).into(), &["mean and variance"]),
        (RandomRotation::new(1.5).into(), &["`random_rotation`", "`factor`", "1.5"]),
    ];
    for (layer, parts) in mistakes {
        assert_mentions(layer.apply(&x).and_then(|y| y.to_vec::<f32>()), parts);
    }
}
