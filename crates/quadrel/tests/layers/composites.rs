//! The tensor methods that the layers are built on, and what the layers compile to.

use std::collections::BTreeMap;

use proptest::prelude::*;
use quadrel::prelude::{Conv2D, Cpu, Device, EinsumDense, Layer, ReLU, Sequential, Tensor};
use quadrel::{Replayer, Result};

use crate::harness::noise;
use crate::support::oracle::Oracle;
use crate::support::{assert_close, assert_mentions, assert_within, bits, device, seeded, values};

fn length(letter: char) -> usize {
    [2, 3, 1, 4, 2][letter as usize - 'a' as usize]
}

fn operand(subscripts: &str, seed: usize, device: &Device) -> Tensor {
    noise(&subscripts.chars().map(length).collect::<Vec<_>>(), seed, -1.0, 1.0, device)
}

/// One product for each assignment of all the letters.
fn naive_einsum(inputs: &[String], output: &str, operands: &[Tensor]) -> Vec<f64> {
    let letters: BTreeMap<_, _> = inputs.concat().chars().map(|letter| (letter, length(letter))).collect();
    let operands: Vec<_> = operands.iter().map(values).collect();
    let mut sums = vec![0.0; output.chars().map(length).product()];
    for mut rest in 0..letters.values().product() {
        let digit = |(&letter, &len): (&char, &usize)| {
            (letter, {
                let whole = rest;
                rest /= len;
                whole % len
            })
        };
        let at: BTreeMap<_, _> = letters.iter().map(digit).collect();
        let position =
            |word: &str| word.chars().fold(0, |position, letter| position * length(letter) + at[&letter]);
        sums[position(output)] +=
            inputs.iter().zip(&operands).map(|(word, x)| x[position(word)]).product::<f64>();
    }
    sums
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn einsum_equals_its_definition(inputs in prop::collection::vec("[a-e]{0,4}", 1..=3), wanted in "[a-e]{0,5}") {
        let is_usable = |&(at, letter): &(usize, char)| inputs.concat().contains(letter) && !wanted[..at].contains(letter);
        let output: String = wanted.char_indices().filter(is_usable).map(|(_, letter)| letter).collect();
        let device = Device::new(Oracle);
        let operands: Vec<_> = inputs.iter().enumerate().map(|(seed, word)| operand(word, seed, &device)).collect();

        let got = Tensor::einsum(&format!("{}->{output}", inputs.join(",")), &operands).unwrap();
        prop_assert_eq!(got.shape().to_vec(), output.chars().map(length).collect::<Vec<_>>());
        assert_within(&values(&got), &naive_einsum(&inputs, &output, &operands), 1e-6, 1e-6, "einsum");
    }

    #[test]
    fn no_equation_panics(equation in "[abé.,> -]{0,6}(\\.\\.\\.)?,?[ab]{0,2}(->)?(\\.\\.\\.)?[ab]{0,3}") {
        let x = operand("aa", 0, &Device::new(Oracle));
        _ = (Tensor::einsum(&equation, [&x]), Tensor::einsum(&equation, [&x, &x]));
    }
}

#[test]
fn einsum_broadcasts_and_has_an_implicit_output() -> Result<()> {
    let device = device();
    let (a, b) = (operand("acbd", 0, &device), operand("bda", 1, &device));
    assert_close(&Tensor::einsum("...ij, ...jk", [&a, &b])?, &values(&a.matmul(&b)));
    assert_eq!(bits(&Tensor::einsum("jiA", [&b])?), bits(&b.transpose([2, 1, 0])));
    assert_mentions(Tensor::einsum("abcd,efg->x", [&a, &b]), &["einsum", "f32[2, 1, 3, 4]", "the output"]);
    assert_mentions(Tensor::einsum("abcd,ayz", [&a, &b]), &["lengths 2 and 3"]);
    assert_mentions(Tensor::einsum("ab,cde", [&a, &b]), &["\"ab\" does not name"]);
    Ok(())
}

#[test]
fn einsum_transposes_nothing_that_a_product_can_read_in_place() -> Result<()> {
    let device = Device::new(Oracle);
    for equation in
        ["abd,dec->abec", "abd,de->abe", "abd,ed->abe", "bd,be->de", "de,abd->abe", "abd,aed->aeb"]
    {
        let words = equation.split([',', '-']).take(2);
        let (operands, replayer) =
            (words.map(|word| operand(word, 0, &device)).collect::<Vec<_>>(), Replayer::default());
        replayer.call(&[&operands[0], &operands[1]], |x| {
            Ok(Tensor::einsum(equation, x.iter().copied())?.into())
        })?;
        let plan = replayer.explain().to_lowercase();
        assert!(plan.matches("matmul").count() == 1 && !plan.contains("= transpose"), "{equation}: {plan}");
    }
    Ok(())
}

#[test]
fn repeat_and_tile_differ_in_order() {
    let x = Tensor::new([[1, 2], [3, 4]], &device());
    assert_close(&x.repeat(2, -1), &[1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 4.0, 4.0]);
    assert_close(&x.tile(2, -1), &[1.0, 2.0, 1.0, 2.0, 3.0, 4.0, 3.0, 4.0]);
}

#[test]
fn a_bias_and_a_rectifier_fuse_into_the_product() -> Result<()> {
    let device = Device::new(Cpu::default());
    let einsum = EinsumDense::new("...d,def->...ef", [4, 8]).bias_axes("ef");
    for (layer, kernel) in
        [(Layer::from(einsum), "= matmul, add, relu"), (Conv2D::new(8, 3).into(), "= conv, add, relu")]
    {
        let model = Sequential::on(&device).add(layer).add(ReLU::new());
        model.predict(Tensor::ones([2, 6, 6, 4], &device))?;
        assert!(model.explain().contains(kernel), "{}", model.explain());
    }
    Ok(())
}
