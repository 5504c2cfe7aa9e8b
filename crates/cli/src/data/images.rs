use std::path::{Path, PathBuf};

use clap::{Args, ValueEnum};
use quadrel::data::{Array, ColorMode, ImageFolder, ImageFormat};
use quadrel::{Cpu, Device, Error, Input, Tensor};

use crate::{Result, tell};

#[derive(Args)]
#[command(next_help_heading = "Images")]
pub struct Images {
    /// How pixels are scaled [default: 0..255]
    #[arg(long, value_enum, allow_hyphen_values = true)]
    pixels: Option<Pixels>,
    /// The size to resize to, where the model's input does not say
    #[arg(long, value_name = "HEIGHTxWIDTH", value_parser = size)]
    image_size: Option<(usize, usize)>,
    /// Cut off two edges instead of stretching
    #[arg(long)]
    crop: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Pixels {
    /// As they are, for a model that scales them itself, such as EfficientNet
    #[value(name = "0..255")]
    Bytes,
    /// Divided by 255
    #[value(name = "0..1")]
    Unit,
    /// As for MobileNet, Inception, Xception and Teachable Machine
    #[value(name = "-1..1")]
    Signed,
    /// BGR less ImageNet's mean, as for ResNet50 and VGG
    Caffe,
    /// Standardized by ImageNet's mean and deviation, as for DenseNet
    Torch,
}

fn size(text: &str) -> std::result::Result<(usize, usize), &'static str> {
    let sides = text.split_once('x').and_then(|(height, width)| height.parse().ok().zip(width.parse().ok()));
    sides.ok_or("wanted a height and a width, as in 224x224")
}

impl Images {
    /// An image, or all those below a folder, as samples of `input`. Their paths are added to `files`.
    pub fn read(&self, path: &Path, input: &Input, files: &mut Vec<PathBuf>) -> Result<Array> {
        let misfit = |problem: &str| Error::file(path, format_args!("the model takes {input}, {problem}"));
        let ([height, width], channels, is_channels_first) = match input.shape[..] {
            [height, width, Some(channels @ (1 | 3 | 4))] => ([height, width], channels, false),
            [Some(channels @ (1 | 3 | 4)), height, width] => ([height, width], channels, true),
            [height, width] => ([height, width], 1, false),
            [Some(count)] => (
                [None; 2],
                self.image_size.map_or(1, |(height, width)| count / height.saturating_mul(width).max(1)),
                false,
            ),
            _ => return Err(misfit("which is no image").into()),
        };
        let (height, width) =
            self.image_size.or(height.zip(width)).ok_or_else(|| misfit("so give an --image-size"))?;
        let color_mode = match channels {
            1 => ColorMode::Grayscale,
            3 => ColorMode::Rgb,
            4 => ColorMode::Rgba,
            _ => return Err(misfit("which is no image of that size").into()),
        };
        let format = ImageFormat::new(height, width).color_mode(color_mode).crop_to_aspect_ratio(self.crop);

        if self.pixels.is_none() && files.is_empty() {
            tell("note: pixels are from 0 to 255; if the model was trained on another scale, give --pixels");
        }
        let host = Device::new(Cpu::default());
        let pixels = if path.is_dir() {
            let folder = ImageFolder::with_classes(path, [""])?;
            files.extend(folder.files().iter().map(|(file, _)| file.clone()));
            let batch = folder.images(format).batch(folder.files().len()).iter().next();
            batch.expect("a folder has images")?.0.to_tensor(&host)?
        } else {
            files.push(path.into());
            format.load(path)?.to_tensor(&host)?.expand_dims(0)
        };
        let x = self
            .pixels
            .unwrap_or(Pixels::Bytes)
            .scale(pixels)
            .ok_or_else(|| misfit("but those --pixels are for 3 channels"))?;
        Ok(Array::from_tensor(&match input.shape.len() {
            1 => x.reshape([x.dim(0) as isize, -1]),
            2 => x.squeeze(-1),
            _ if is_channels_first => x.transpose([0, 3, 1, 2]),
            _ => x,
        })?)
    }
}

impl Pixels {
    /// As Keras's `preprocess_input` does. `None` if it needs colours that there are not.
    fn scale(self, x: Tensor) -> Option<Tensor> {
        let colours = |values: [f32; 3]| (x.dim(-1) == 3).then(|| Tensor::new(values, x.device()));
        Some(match self {
            Self::Bytes => x,
            Self::Unit => x / 255.0,
            Self::Signed => x / 127.5 - 1.0,
            Self::Caffe => x.flip(-1) - colours([103.939, 116.779, 123.68])?,
            Self::Torch => (&x / 255.0 - colours([0.485, 0.456, 0.406])?) / colours([0.229, 0.224, 0.225])?,
        })
    }
}
