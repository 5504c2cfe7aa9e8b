use std::fs;

use quadrel::prelude::*;

use crate::samples::linear_classifier;
use crate::support::{assert_mentions, device};

#[test]
fn the_csv_log_has_a_row_for_each_epoch_and_names_stay_text() -> Result<()> {
    let ((mut model, x, y), folder) = (linear_classifier(&device())?, tempfile::tempdir()?);
    let path = folder.path().join("log.csv");
    model.compile(SGD::default(), SparseCategoricalCrossentropy::new())?.metric(Accuracy.named("=a,\"b\""));
    let mut fit = |epochs: std::ops::Range<usize>, logger: CSVLogger| {
        let fit = model.fit(&x, &y).initial_epoch(epochs.start).epochs(epochs.end).validation_split(0.2);
        fit.validation_freq(2).callback(logger).verbose(false).run()
    };
    fit(0..5, CSVLogger::new(&path))?;
    let epochs =
        [fit(0..1, CSVLogger::new(&path))?.epochs, fit(1..2, CSVLogger::new(&path).append(true))?.epochs]
            .concat();

    let [first, second] =
        [0, 1].map(|epoch| epochs[epoch].iter().map(|(_, value)| value).collect::<Vec<_>>());
    let want = [
        r#"epoch,"'=a,""b""",loss,"val_=a,""b""",val_loss"#.into(),
        format!("0,{},{},NA,NA", first[1], first[0]),
        format!("1,{},{},{},{}\n", second[1], second[0], second[3], second[2]),
    ];
    assert_eq!(fs::read_to_string(&path)?, want.join("\n"));
    assert_mentions(
        fit(0..1, CSVLogger::new(&path).separator(';').append(true)),
        &["log.csv", "cannot append"],
    );
    assert_mentions(fit(0..1, CSVLogger::new(path.join("below"))), &["below"]);
    Ok(())
}

/// CRC-32C bit by bit, masked as TensorFlow's records have it.
fn checksum(bytes: &[u8]) -> [u8; 4] {
    let shift = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
    let crc = !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), shift));
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

/// The events of a run's only file, each without its time.
fn events(run: &std::path::Path) -> Result<Vec<Vec<u8>>> {
    let path = fs::read_dir(run)?.next().unwrap()?.path();
    assert!(path.to_string_lossy().contains("tfevents"));
    let (bytes, mut events) = (fs::read(path)?, Vec::new());
    let mut rest = &bytes[..];
    while let Some(len) = rest.split_off(..8) {
        let parts = [4, u64::from_le_bytes(len.try_into().unwrap()) as usize, 4]
            .map(|len| rest.split_off(..len).unwrap());
        assert_eq!([parts[0], parts[2]], [checksum(len), checksum(parts[1])]);
        events.push(parts[1][9..].to_vec());
    }
    Ok(events)
}

#[test]
fn tensorboard_gets_checksummed_events_in_two_runs() -> Result<()> {
    let ((mut model, x, y), folder) = (linear_classifier(&device())?, tempfile::tempdir()?);
    model.compile(SGD::default(), SparseCategoricalCrossentropy::new())?;
    let board = TensorBoard::new(folder.path()).histogram_freq(2).update_freq(3);
    let history = model
        .fit(&x, &y)
        .epochs(2)
        .batch_size(4)
        .validation_split(0.2)
        .callback(board)
        .verbose(false)
        .run()?;

    let validation = events(&folder.path().join("validation"))?;
    assert_eq!(validation[0], b"\x10\x00\x1a\x0dbrain.Event:2");
    let loss = history.epochs[1].get("val_loss").unwrap().to_le_bytes();
    assert_eq!(validation[2], [&b"\x10\x01\x2a\x13\x0a\x11\x0a\x0aepoch_loss\x15"[..], &loss].concat());

    let train = events(&folder.path().join("train"))?;
    let with = |tag: &str| train.iter().filter(|event| String::from_utf8_lossy(event).contains(tag)).count();
    assert_eq!(
        ["epoch_loss", "epoch_learning_rate", "batch_loss", "dense/kernel/histogram"].map(with),
        [2, 2, 1, 1]
    );
    Ok(())
}
