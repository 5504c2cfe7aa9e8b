//! Folders of images, with one folder for each class.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::thread;

use image::imageops::{self, FilterType, interpolate_bilinear};
use image::{DynamicImage, ImageBuffer, ImageDecoder, ImageReader, ImageResult, Pixel};
use quadrel_core_tensor::{Error, Result};
use walkdir::{DirEntry, WalkDir};

use super::{Array, Dataset};
use crate::options;
use crate::options::in_range;

const EXTENSIONS: [&str; 5] = ["bmp", "gif", "jpeg", "jpg", "png"];
const MAX_SIDE: usize = 1 << 14;

/// The channels that an image is converted to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColorMode {
    /// One.
    Grayscale,
    /// Three.
    Rgb,
    /// Four.
    Rgba,
}

options! {
    /// How an image file becomes `f32[height, width, channels]` from 0 to 255. A photo is first turned as its EXIF
    /// orientation says, and then resized bilinearly.
    ImageFormat(height: usize, width: usize) {
        /// The channels.
        color_mode: ColorMode = ColorMode::Rgb,
        /// Whether to cut off two edges, and not to stretch it.
        crop_to_aspect_ratio: bool = false,
        /// Whether to resize by a cubic that averages all the pixels that it merges, as Pillow's `BICUBIC` does. Models
        /// from PyTorch mostly learned from such images.
        antialias: bool = false,
    }
}

impl ImageFormat {
    /// Reads a PNG, JPEG, BMP or GIF file, whatever its name says.
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Array> {
        in_range("height", self.height, 1..=MAX_SIDE)?;
        in_range("width", self.width, 1..=MAX_SIDE)?;
        let image = upright(path.as_ref()).map_err(|error| Error::file(path.as_ref(), error))?;
        if image.width() == 0 || image.height() == 0 {
            return Err(Error::file(path.as_ref(), "the image has no pixels"));
        }
        match self.color_mode {
            ColorMode::Grayscale => self.resized(&luma(image)),
            ColorMode::Rgb => self.resized(&image.into_rgb8()),
            ColorMode::Rgba => self.resized(&image.into_rgba8()),
        }
    }

    fn resized<P: Pixel<Subpixel = u8> + 'static>(&self, image: &ImageBuffer<P, Vec<u8>>) -> Result<Array> {
        let values = if self.antialias { self.smoothed(image) } else { self.sampled(image) };
        Array::from_slice(&values, [self.height, self.width, usize::from(P::CHANNEL_COUNT)])
    }

    /// How many of an image's pixels one of the result spans, down and across.
    fn steps(&self, (width, height): (u32, u32)) -> [f32; 2] {
        let [down, across] = [height as f32 / self.height as f32, width as f32 / self.width as f32];
        if self.crop_to_aspect_ratio { [down.min(across); 2] } else { [down, across] }
    }

    fn smoothed<P: Pixel<Subpixel = u8> + 'static>(&self, image: &ImageBuffer<P, Vec<u8>>) -> Vec<f32> {
        let [down, across] = self.steps(image.dimensions());
        let [(top, height), (left, width)] =
            [(image.height(), self.height, down), (image.width(), self.width, across)].map(
                |(from, to, step)| {
                    let kept = ((to as f32 * step).round() as u32).clamp(1, from);
                    ((from - kept) / 2, kept)
                },
            );
        let middle = imageops::crop_imm(image, left, top, width, height);
        let resized =
            imageops::resize(&*middle, self.width as u32, self.height as u32, FilterType::CatmullRom);
        resized.into_raw().into_iter().map(f32::from).collect()
    }

    fn sampled<P: Pixel<Subpixel = u8>>(&self, image: &ImageBuffer<P, Vec<u8>>) -> Vec<f32> {
        let [down, across] = self.steps(image.dimensions());
        // Pixels are sampled at their centres, without smoothing, as in Keras.
        let places = |from: u32, to: usize, step: f32| {
            let (middle, last) = ((to - 1) as f32 / 2.0, (from - 1) as f32);
            (0..to).map(move |at| (last / 2.0 + (at as f32 - middle) * step).clamp(0.0, last))
        };
        let mut values = Vec::with_capacity(self.height * self.width * usize::from(P::CHANNEL_COUNT));
        for y in places(image.height(), self.height, down) {
            for x in places(image.width(), self.width, across) {
                let pixel = interpolate_bilinear(image, x, y).expect("the place is inside the image");
                values.extend(pixel.channels().iter().copied().map(f32::from));
            }
        }
        values
    }
}

fn upright(path: &Path) -> ImageResult<DynamicImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    image::Limits::default().reserve(decoder.total_bytes())?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// With the weights of Rec. 601, as Keras has them. The library's own conversion has those of Rec. 709.
fn luma(image: DynamicImage) -> image::GrayImage {
    let rgb = image.into_rgb8();
    ImageBuffer::from_fn(rgb.width(), rgb.height(), |x, y| {
        let [red, green, blue] = rgb[(x, y)].0.map(f32::from);
        [(0.299 * red + 0.587 * green + 0.114 * blue).round() as u8].into()
    })
}

/// The images below a folder, each labelled with the folder directly under it that it is in.
///
/// Hidden files and folders, and files that are not named as images, are skipped.
#[derive(Clone, Debug)]
pub struct ImageFolder {
    class_names: Vec<String>,
    files: Vec<(PathBuf, i32)>,
}

impl ImageFolder {
    /// Lists the files. The classes are the folders, in the order of their names.
    pub fn open(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = directory.as_ref();
        let folders = visible(directory, 1)?.into_iter().filter(|entry| entry.file_type().is_dir());
        let class_names: Vec<_> =
            folders.map(|folder| folder.file_name().to_string_lossy().into_owned()).collect();
        let all = Self::with_classes(directory, class_names)?;
        let is_empty = |&(label, _): &(i32, &String)| all.files.iter().all(|(_, own)| *own != label);
        match (0..).zip(&all.class_names).find(is_empty) {
            Some((_, name)) => Err(no_images(&directory.join(name))),
            None => Ok(all),
        }
    }

    /// Like [`open`](Self::open) with only these classes, in this order. A class's folder may be empty.
    pub fn with_classes(
        directory: impl AsRef<Path>,
        class_names: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self> {
        let (directory, mut files) = (directory.as_ref(), Vec::new());
        let class_names: Vec<String> = class_names.into_iter().map(Into::into).collect();
        if class_names.is_empty() {
            return Err(Error::file(
                directory,
                "wanted a folder of images in it for each class, but it has none",
            ));
        }
        for (label, name) in (0..).zip(&class_names) {
            let images = visible(&directory.join(name), usize::MAX)?.into_iter().filter(is_image);
            files.extend(images.map(|entry| (entry.into_path(), label)));
        }
        if files.is_empty() { Err(no_images(directory)) } else { Ok(Self { class_names, files }) }
    }

    /// The name of each label.
    pub fn class_names(&self) -> &[String] {
        &self.class_names
    }

    /// Each image's path and label.
    pub fn files(&self) -> &[(PathBuf, i32)] {
        &self.files
    }

    /// Holds out a random share of the files, for validation. The rest comes first.
    pub fn split(&self, validation_split: f64, seed: u64) -> Result<(Self, Self)> {
        let (total, held) = (self.files.len(), (self.files.len() as f64 * validation_split) as usize);
        if !(1..total).contains(&held) {
            let wanted =
                format_args!("a share between 0 and 1 that leaves some of the {total} files on each side");
            return Err(Error::argument("validation_split", wanted, validation_split));
        }
        let mut files = self.listed().shuffle_once(total, seed).iter().collect::<Result<Vec<_>>>()?;
        let part = |files| Self { class_names: self.class_names.clone(), files };
        let validation = part(files.split_off(total - held));
        Ok((part(files), validation))
    }

    /// The images and their labels in the order of [`files`](Self::files), decoded on every core.
    pub fn images(&self, format: ImageFormat) -> Dataset<(Array, i32)> {
        decoded(&self.listed(), format)
    }

    /// Likewise, in a new order for each pass. Only the paths are shuffled, which takes no memory for images.
    pub fn shuffled_images(&self, format: ImageFormat, seed: u64) -> Dataset<(Array, i32)> {
        decoded(&self.listed().shuffle(self.files.len(), seed), format)
    }

    fn listed(&self) -> Dataset<(PathBuf, i32)> {
        self.files.iter().cloned().collect()
    }
}

fn decoded(files: &Dataset<(PathBuf, i32)>, format: ImageFormat) -> Dataset<(Array, i32)> {
    let workers = thread::available_parallelism().map_or(1, NonZero::get);
    files.parallel_map(workers, move |(path, label)| Ok((format.load(path)?, label)))
}

/// What is in a folder, down to this depth, in the order of the names.
fn visible(folder: &Path, depth: usize) -> Result<Vec<DirEntry>> {
    // Archives from macOS, and Synology's servers, put such folders beside the photos.
    let is_hidden = |name: &str| name.starts_with('.') || ["__MACOSX", "@eaDir"].contains(&name);
    let entries =
        WalkDir::new(folder).follow_links(true).min_depth(1).max_depth(depth).sort_by_file_name().into_iter();
    let entries = entries.filter_entry(|entry| !is_hidden(&entry.file_name().to_string_lossy()));
    entries.collect::<Result<_, _>>().map_err(|error| Error::file(folder, error))
}

fn is_image(entry: &DirEntry) -> bool {
    let extension = entry.path().extension().unwrap_or_default();
    entry.file_type().is_file() && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn no_images(folder: &Path) -> Error {
    Error::file(folder, format_args!("it holds no files that end in any of {EXTENSIONS:?}"))
}
