use std::fs;
use std::path::Path;

use quadrel::data::ColorMode;
use quadrel::prelude::*;

use crate::datasets::pass;
use crate::support::assert_mentions;

/// Grey, with the rows `0 40 200` and `90 10 250`.
const PNG: &[u8] = include_bytes!("images/grey.png");
/// Stored as 16 by 8 with a dark left half and a light right one, and marked as turned a quarter clockwise.
const JPEG: &[u8] = include_bytes!("images/turned.jpg");

fn folder(files: &[(&str, &[u8])]) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    for (name, bytes) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap())?;
        fs::write(path, bytes)?;
    }
    Ok(folder)
}

#[test]
fn images_are_turned_upright_and_resized_as_in_keras() -> Result<()> {
    let folder = folder(&[("png.jpg", PNG), ("photo.jpg", JPEG)])?;
    let grey = |format: ImageFormat, name: &str| -> Result<Vec<f32>> {
        Ok(format.color_mode(ColorMode::Grayscale).load(folder.path().join(name))?.as_slice()?.to_vec())
    };
    assert_eq!(grey(ImageFormat::new(3, 2), "png.jpg")?, [10.0, 160.0, 40.0, 175.0, 70.0, 190.0]);
    assert_eq!(grey(ImageFormat::new(2, 1).crop_to_aspect_ratio(true), "png.jpg")?, [40.0, 10.0]);
    let light: Vec<_> = grey(ImageFormat::new(2, 2), "photo.jpg")?.iter().map(|&it| it > 128.0).collect();
    assert_eq!(light, [false, false, true, true]);
    assert_mentions(grey(ImageFormat::new(0, 2), "photo.jpg"), &["height"]);
    Ok(())
}

#[test]
fn antialiasing_averages_as_pillow_does() -> Result<()> {
    let folder = folder(&[("grey.png", PNG)])?;
    let grey = |format: ImageFormat| {
        format.color_mode(ColorMode::Grayscale).antialias(true).load(folder.path().join("grey.png"))
    };
    assert_eq!(grey(ImageFormat::new(2, 2))?.as_slice::<f32>()?, [8.0, 146.0, 52.0, 163.0]);
    assert_eq!(grey(ImageFormat::new(2, 1).crop_to_aspect_ratio(true))?.as_slice::<f32>()?, [40.0, 10.0]);
    Ok(())
}

#[test]
fn folders_are_classes_and_stray_files_do_no_harm() -> Result<()> {
    let images = [("dog/b.PNG", PNG), ("dog/2024/a.jpeg", JPEG), ("cat/c.png", PNG), ("cover.png", PNG)];
    let strays =
        [".DS_Store", "cat/.DS_Store", "cat/._c.png", "cat/Thumbs.db", ".git/x.png", "__MACOSX/cat/c.png"];
    let folder = folder(&[&images[..], &strays.map(|name| (name, &b"stray"[..]))].concat())?;
    let animals = ImageFolder::open(folder.path())?;
    assert_eq!(animals.class_names(), ["cat", "dog"]);
    let files: Vec<_> =
        animals.files().iter().map(|(path, label)| (path.strip_prefix(&folder).unwrap(), *label)).collect();
    assert_eq!(
        files,
        [(Path::new("cat/c.png"), 0), (Path::new("dog/2024/a.jpeg"), 1), (Path::new("dog/b.PNG"), 1)]
    );

    let (pixels, labels) = pass(&animals.images(ImageFormat::new(2, 3)).batch(3)).remove(0);
    assert_eq!((pixels.shape(), labels.as_slice()?), (&[3, 2, 3, 3].into(), &[0, 1, 1][..]));
    assert_eq!(pixels.as_slice::<f32>()?[3..9], [40.0, 40.0, 40.0, 200.0, 200.0, 200.0]);
    let shuffled = animals.shuffled_images(ImageFormat::new(1, 1), 0).map(|(_, label)| label);
    assert!((0..9).any(|_| pass(&shuffled)[0] == 1));

    let (train, validation) = animals.split(0.4, 1)?;
    assert!(train.files().len() == 2 && !train.files().contains(&validation.files()[0]));
    assert_mentions(animals.split(0.1, 1), &["validation_split", "3 files"]);
    assert_eq!(ImageFolder::with_classes(&folder, ["dog", "cat"])?.files()[0].1, 0);
    Ok(())
}

#[test]
fn what_cannot_be_read_is_named() -> Result<()> {
    let folder = folder(&[("cat/whole.png", PNG), ("cat/cut.png", &PNG[..40]), ("dog/notes.txt", b"")])?;
    assert_mentions(ImageFolder::open(&folder), &["dog", "no files that end in"]);
    assert_mentions(
        ImageFolder::open(folder.path().join("cat")),
        &["a folder of images in it for each class"],
    );
    assert_mentions(ImageFolder::with_classes(&folder, ["bird"]), &["bird"]);
    let images = ImageFolder::with_classes(&folder, ["cat", "dog"])?.images(ImageFormat::new(2, 2));
    assert_mentions(images.iter().collect::<Result<Vec<_>>>(), &["cut.png"]);
    Ok(())
}
