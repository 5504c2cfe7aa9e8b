//! Learns the text of the Apache licence one character at a time, and writes some more of it.

use quadrel::prelude::*;

const WINDOW: usize = 40;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let words: Vec<_> = include_str!("../../../LICENSE-APACHE").split_whitespace().collect();
    let text = words.join(" ").to_lowercase().into_bytes();
    let mut alphabet = text.clone();
    alphabet.sort_unstable();
    alphabet.dedup();
    let code = |letter: &u8| alphabet.partition_point(|other| other < letter) as i32;

    // Every eighth passage is held out.
    let (mut training, mut held_out) = (Vec::new(), Vec::new());
    for (index, passage) in text.chunks(200).enumerate() {
        (if index % 8 == 3 { &mut held_out } else { &mut training }).extend(passage.iter().map(code));
    }
    let [(x, y), (x_test, y_test)] = [windows(&training, 3), windows(&held_out, WINDOW)];

    let network = |steps, stateful| {
        sequential()
            .seeded(1)
            .input_of([steps], DType::I32)
            .add(Embedding::new(alphabet.len(), 32))
            .add(LSTM::new(128).dropout(0.1).return_sequences(true).stateful(stateful))
            .add(Dropout::new(0.3))
            .add(Dense::new(alphabet.len()))
    };
    let mut model = network(WINDOW, false);
    model.compile(Adam::new(1e-2), SparseCategoricalCrossentropy::new().from_logits(true))?;
    model.fit(&x, &y).epochs(4).validation_data(&x_test, &y_test).run()?;

    // The same weights in a stateful layer take one character at a time.
    let (writer, rng, mut sample) = (network(1, true), rng(1)?, b"the licensor ".to_vec());
    writer.set_weights(&model.get_weights()?)?;
    for position in 0..300 {
        let logits = writer.predict(tensor([[code(&sample[position])]]))?;
        if position + 1 == sample.len() {
            let gumbel = -(-rng.uniform(logits.shape()).log()).log();
            sample.push(alphabet[(logits / 0.6 + gumbel).argmax(-1).to_scalar::<i32>()? as usize]);
        }
    }
    println!("\n{}\n", String::from_utf8(sample)?);

    let frequencies = tensor(training).one_hot(alphabet.len()).sum(0) + 1.0;
    let surprises = -(&frequencies / frequencies.sum(..)).log();
    let baseline = surprises.gather(&y_test, 0).mean(..).to_scalar::<f32>()? / std::f32::consts::LN_2;
    let bits = model.evaluate(&x_test, &y_test)?.loss / std::f32::consts::LN_2;
    println!("held-out bits for each character: {bits:.2}, against {baseline:.2} from letter frequencies");
    println!("margin: {:.2} bits, and at least 1.5 are required", baseline - bits);
    assert!(baseline - bits >= 1.5);
    Ok(())
}

/// Windows of the text that start this far apart, and the character that follows each of theirs.
fn windows(text: &[i32], stride: usize) -> (Tensor, Tensor) {
    let rows = tensor(text.windows(WINDOW + 1).step_by(stride).map(<[_]>::to_vec).collect::<Vec<_>>());
    (rows.slice((.., ..-1)), rows.slice((.., 1..)))
}
