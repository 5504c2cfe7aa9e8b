use super::{FLOAT, Inferred, common_type, indexable};
use crate::{Attention, AttentionPart, CellKind, DType, Recurrent, RecurrentPart, Shape, Spec};

pub fn attention(attention: Attention, inputs: &[&Spec]) -> Inferred {
    let masks = attention.masks(inputs.len());
    ensure!(masks.start <= masks.end, "cannot take {} inputs", inputs.len());
    let [query, key, value, seed] = [0, 1, 2, 3].map(|index| inputs[index]);
    let (&[batch, queries, heads, width], &[_, keys, groups, value_width]) = (&*query.shape, &*value.shape)
    else {
        return Err("the query and the value must be [batch, steps, heads, width]".into());
    };
    let dtype = common_type(&[query, key, value], FLOAT)?;
    let wanted = Shape::from([batch, keys, groups, width]);
    ensure!(key.shape == wanted && value.shape[0] == batch, "the key must be {wanted}, in the value's batch");
    ensure!(![keys, groups, width, value_width].contains(&0), "the key or the value is empty");
    ensure!(heads > 0 && heads.is_multiple_of(groups), "{heads} heads cannot share {groups} groups of keys");
    ensure!(*seed == Spec::new([], DType::I32), "the seed must be one i32");
    let scores = Shape::from([batch, heads, queries, keys]);
    indexable(scores.around(3..4)[0].max(keys))?;
    let suits = |mask: &&Spec| {
        mask.dtype == DType::Bool
            && mask.shape.rank() == 4
            && mask.shape.broadcast(&scores).as_ref() == Some(&scores)
    };
    ensure!(
        inputs[masks.clone()].iter().all(suits),
        "each mask must be bool, of rank 4, and broadcast to {scores}"
    );
    let output = Spec::new([batch, queries, heads, value_width], dtype);
    ensure!(
        inputs[masks.end..].iter().all(|&x| *x == output),
        "the output and its gradient must be {output}"
    );
    Ok(match attention.part {
        AttentionPart::Output => output,
        AttentionPart::QueryGradient => query.clone(),
        AttentionPart::KeyGradient => key.clone(),
        AttentionPart::ValueGradient => value.clone(),
    })
}

pub fn recurrent(Recurrent { cell, part, .. }: Recurrent, inputs: &[&Spec]) -> Inferred {
    let (kernel, mask) = if part.is_gradient() { (inputs[2], inputs[3]) } else { (inputs[1], inputs[4]) };
    let (&[units @ (1..), _], &[steps @ (1..), batch]) = (&*kernel.shape, &*mask.shape) else {
        return Err(
            "the kernel must be [units, gates * units] and the mask [steps, batch], with a unit and a step"
                .into(),
        );
    };
    ensure!(part != RecurrentPart::ProductGradient || cell == CellKind::Gru, "only a GRU has that part");
    let floats = |shape: &[usize]| Spec::new(shape, DType::F32);
    let [width, kept] = [cell.gates(), cell.kept()].map(|blocks| units.saturating_mul(blocks));
    let (x, gates) = (floats(&[steps, batch, width]), floats(&[steps, batch, kept]));
    let (kernel, bias, mask) =
        (floats(&[units, width]), floats(&[width]), Spec::new([steps, batch], DType::Bool));
    let (initial, states) =
        (floats(&[cell.states(), batch, units]), floats(&[cell.states(), steps + 1, batch, units]));
    let wanted = match part.is_gradient() {
        false => [&x, &kernel, &bias, &initial, &mask],
        true => [&states, &gates, &kernel, &mask, &states],
    };
    for (index, (got, wanted)) in inputs.iter().zip(wanted).enumerate() {
        ensure!(*got == wanted, "input {index} must be {wanted}");
    }
    Ok(match part {
        RecurrentPart::States => states,
        RecurrentPart::Gates => gates,
        RecurrentPart::InputGradient | RecurrentPart::ProductGradient => x,
        RecurrentPart::InitialGradient => initial,
    })
}
