//! What the random layers draw in training.

use std::collections::BTreeSet;

use quadrel::prelude::*;

use crate::support::{assert_within, bits, device, normal, values};

fn trained(layer: impl IntoLayer, x: &Tensor) -> Tensor {
    layer.seeded(1).call(x, true).unwrap().remove(0)
}

#[test]
fn noise_has_the_promised_mean_and_variance() {
    let device = device();
    let (ones, standard) = (Tensor::ones([100, 400], &device), normal([100, 400], 0, &device));
    for (y, want) in [
        (trained(Dropout::new(0.2), &ones), [1.0, 0.25]),
        (trained(GaussianDropout::new(0.2), &ones), [1.0, 0.25]),
        (trained(GaussianNoise::new(0.5), &ones), [1.0, 0.25]),
        (trained(AlphaDropout::new(0.3), &standard), [0.0, 1.0]),
    ] {
        assert_within(&[values(&y.mean(..))[0], values(&y.variance(..))[0]], &want, 0.0, 0.02, "the moments");
    }
    let dropped = trained(AlphaDropout::new(0.3), &ones).less(0.0);
    assert_within(&values(&dropped.mean(..)), &[0.3], 0.0, 0.01, "the share that is dropped");
}

#[test]
fn spatial_dropout_drops_whole_channels() {
    let x = Tensor::ones([4, 3, 5, 6], &device());
    for (format, spatial) in [(DataFormat::ChannelsLast, [1, 2]), (DataFormat::ChannelsFirst, [2, 3])] {
        let y = trained(SpatialDropout2D::new(0.5).data_format(format), &x);
        assert_eq!(bits(&y.max(spatial)), bits(&y.min(spatial)));
        assert_eq!([values(&y.min(..))[0], values(&y.max(..))[0]], [0.0, 2.0]);
    }
}

/// Copies of one image whose pixels count up from 0.
fn counting(batch: usize, side: usize) -> Tensor {
    Tensor::arange(side * side, &device()).reshape([1, side, side, 1]).tile(batch, 0)
}

fn distinct(y: &Tensor) -> BTreeSet<Vec<i32>> {
    values(y).chunks(y.count() / y.dim(0)).map(|image| image.iter().map(|&it| it as i32).collect()).collect()
}

#[test]
fn each_image_is_flipped_on_its_own() {
    let flips = |mode| Vec::from_iter(distinct(&trained(RandomFlip::new().mode(mode), &counting(40, 2))));
    assert_eq!(flips(FlipMode::Horizontal), [[0, 1, 2, 3], [1, 0, 3, 2]]);
    assert_eq!(flips(FlipMode::Vertical), [[0, 1, 2, 3], [2, 3, 0, 1]]);
    assert_eq!(flips(FlipMode::HorizontalAndVertical).len(), 4);
}

#[test]
fn crops_reach_every_place_and_are_central_in_inference() -> Result<()> {
    let (layer, x) = (RandomCrop::new(2, 2).seeded(1), counting(2, 3));
    let crops = (0..30).flat_map(|_| distinct(&layer.call(&x, true).unwrap()[0])).collect::<BTreeSet<_>>();
    assert_eq!(Vec::from_iter(crops), [[0, 1, 3, 4], [1, 2, 4, 5], [3, 4, 6, 7], [4, 5, 7, 8]]);
    assert_eq!(values(&Layer::new(RandomCrop::new(1, 3)).apply(&x)?.slice(0)), [3.0, 4.0, 5.0]);
    Ok(())
}

#[test]
fn translations_cover_their_range() {
    let layer = RandomTranslation::new(0.2, (0.0, 0.2)).interpolation(Interpolation::Nearest);
    let centres = distinct(&trained(layer, &counting(100, 5)).slice((.., 2, 2)));
    assert_eq!(Vec::from_iter(centres), [[6], [7], [11], [12], [16], [17]]);
}
