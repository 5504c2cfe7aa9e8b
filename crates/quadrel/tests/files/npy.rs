use std::fs;

use quadrel::formats::npy;
use quadrel::prelude::*;

use crate::support::assert_mentions;

fn file(descr: &str, fortran_order: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn every_type_is_read_in_either_byte_order() -> Result<()> {
    let floats: [(_, &[u8], _); 3] = [
        ("f2", &[0xff, 0x7b], 65504.0),
        ("f4", &(-1.5_f32).to_le_bytes(), -1.5),
        ("f8", &0.1_f64.to_le_bytes(), 0.1_f32),
    ];
    let both = |code: &str, bytes: &[u8]| {
        let reversed: Vec<_> = bytes.iter().rev().copied().collect();
        [
            file(&format!("<{code}"), "False", "()", bytes),
            file(&format!(">{code}"), "False", "(1,)", &reversed),
        ]
    };
    for (code, bytes, value) in floats {
        for file in both(code, bytes) {
            assert_eq!(npy::read(&file[..])?.as_slice::<f32>()?, [value]);
        }
    }
    for (size, (kind, value)) in
        [1, 2, 4, 8].into_iter().flat_map(|size| [(size, ('i', -3_i64)), (size, ('u', 200))])
    {
        for file in both(&format!("{kind}{size}"), &value.to_le_bytes()[..size]) {
            assert_eq!(npy::read(&file[..])?.as_slice::<i32>()?, [value as i32]);
        }
    }
    assert_eq!(npy::read(&file("|b1", "False", "(2L,)", &[0, 1])[..])?.as_slice::<bool>()?, [false, true]);
    Ok(())
}

#[test]
fn fortran_order_becomes_row_major() -> Result<()> {
    let array = npy::read(&file("|u1", "True", "(2, 3, 2)", &Vec::from_iter(0..12))[..])?;
    assert_eq!(array.as_slice::<i32>()?, [0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
    Ok(())
}

#[test]
fn what_is_written_is_read_back() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("x.npy");
    for array in
        [Array::new(2.5)?, Array::new([[1, 2, 3]])?, Array::new([true])?, Array::new(Vec::<f32>::new())?]
    {
        npy::save(&path, &array)?;
        assert_eq!(npy::load(&path)?.spec(), array.spec());
        assert_eq!((fs::read(&path)?.len() - array.spec().bytes()) % 64, 0);
    }
    npy::save(&path, &Array::new([2.0, 2.5])?)?;
    assert_eq!(npy::load(&path)?.as_slice::<f32>()?, [2.0, 2.5]);
    assert_mentions(npy::load_as(&path, DType::I32), &["x.npy", "2.5"]);
    assert_eq!(fs::read_dir(folder.path())?.count(), 1, "no draft is left");
    Ok(())
}

#[test]
fn bad_files_are_errors() {
    let read = |descr, shape, data: &[u8]| npy::read(&file(descr, "False", shape, data)[..]);
    assert_mentions(read("<f4", "(3,)", &[0; 10]), &["12 bytes", "10"]);
    assert_mentions(read("<f4", "(4294967296, 4294967296, 7)", &[]), &["bytes"]);
    assert_mentions(read("|O", "(1,)", &[]), &["|O"]);
    assert_mentions(read("<f4", "(-1,)", &[]), &["shape"]);
    assert_mentions(read("<i8", "()", &(1_i64 << 40).to_le_bytes()), &["1099511627776"]);
    let whole = file("<f4", "False", "(1,)", &[0; 4]);
    assert!((0..whole.len()).all(|len| npy::read(&whole[..len]).is_err()));
}
