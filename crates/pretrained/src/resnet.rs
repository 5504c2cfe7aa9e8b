//! ResNet-18 and ResNet-34 (He and others, 2015), as timm names their weights.

use std::path::Path;

use quadrel::formats::Safetensors;
use quadrel::prelude::*;
use serde::Deserialize;

use crate::folder::{self, WEIGHTS};

/// The model that the examples download.
pub const REPOSITORY: &str = "timm/resnet18.a1_in1k";

#[derive(Deserialize)]
struct Config {
    architecture: Architecture,
    num_classes: usize,
    num_features: usize,
    pretrained_cfg: Images,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Architecture {
    ResNet18,
    ResNet34,
}

/// How its images were prepared.
#[derive(Deserialize)]
struct Images {
    input_size: [usize; 3],
    crop_pct: f32,
    mean: [f32; 3],
    std: [f32; 3],
}

/// An image classifier and its parts.
pub struct ResNet {
    /// How to read an image for it.
    pub format: ImageFormat,
    /// From such images to `[batch, features]`.
    pub backbone: Model,
    /// From such images to `[batch, classes]` logits. It shares the backbone.
    pub classifier: Model,
}

impl ResNet {
    /// The model in a folder.
    pub fn load(folder: &Path, device: &Device) -> Result<Self> {
        let Config { architecture, num_classes, num_features, pretrained_cfg: images } =
            folder::config(folder)?;
        let Images { input_size: [_, height, width], crop_pct, mean, std } = images;
        let [full_height, full_width] = [height, width].map(|side| (side as f32 / crop_pct) as usize);
        let depths = match architecture {
            Architecture::ResNet18 => [2, 2, 2, 2],
            Architecture::ResNet34 => [3, 4, 6, 3],
        };

        let backbone = Model::functional(device, |g| {
            let standardize = Rescaling::new(std.map(|std| 1.0 / 255.0 / std))
                .offset([0, 1, 2].map(|at| -mean[at] / std[at]));
            let x = g
                .input([full_height, full_width, 3])
                .apply(CenterCrop::new(height, width))
                .apply(standardize);
            let x = normalized_conv(x, num_features / 8, [7, 2], ["conv1", "bn1"]).apply(Relu);
            let mut x = x.apply(MaxPooling2D::new(3).strides(2).padding(Padding::Symmetric(1)));
            for (stage, depth) in (1..).zip(depths) {
                for index in 0..depth {
                    let stride = if stage > 1 && index == 0 { 2 } else { 1 };
                    x = block(x, num_features >> (4 - stage), stride, &format!("layer{stage}.{index}"));
                }
            }
            x.apply(GlobalAveragePooling2D::new())
        })?
        .named("backbone");
        let classifier = Model::functional(device, |g| {
            g.input([full_height, full_width, 3]).apply(&backbone).apply(Dense::new(num_classes).named("fc"))
        })?;
        Safetensors::pytorch().rename("backbone", "").load(&classifier, folder.join(WEIGHTS))?;

        let format = ImageFormat::new(full_height, full_width).crop_to_aspect_ratio(true).antialias(true);
        Ok(Self { format, backbone, classifier })
    }
}

fn block<'g>(x: Symbol<'g>, filters: usize, stride: usize, name: &str) -> Symbol<'g> {
    let unit = |x, window, names: [&str; 2]| {
        normalized_conv(x, filters, window, names.map(|it| format!("{name}.{it}")))
    };
    let y = unit(unit(x, [3, stride], ["conv1", "bn1"]).apply(Relu), [3, 1], ["conv2", "bn2"]);
    let shortcut = if stride == 1 { x } else { unit(x, [1, stride], ["downsample.0", "downsample.1"]) };
    (y + shortcut).apply(Relu)
}

fn normalized_conv(
    x: Symbol,
    filters: usize,
    [size, stride]: [usize; 2],
    names: [impl AsRef<str>; 2],
) -> Symbol {
    let conv =
        Conv2D::new(filters, size).strides(stride).padding(Padding::Symmetric(size / 2)).use_bias(false);
    x.apply(conv.named(names[0].as_ref()))
        .apply(BatchNormalization::new().epsilon(1e-5).momentum(0.9).named(names[1].as_ref()))
}
