//! Random programs, for what only several operations together reach: fusion, scheduling, the arena, the
//! prelude and updates in place. A replay must equal eager execution in every bit.

use proptest::prelude::*;
use quadrel::Replayer;
use quadrel::prelude::{DType, Device, Outputs, Result, Tensor, Variable};

use crate::harness::{DEVICES, Host};
use crate::support::{bits, seeded};

/// An operation, and three numbers that choose among the values so far. All values are square matrices.
type Instruction = (u8, [u8; 3]);

fn run(program: &[Instruction], x: &Tensor, variables: &[Variable]) -> Result<Outputs> {
    let mut values = vec![x.clone()];
    let mut outputs = Outputs::new();
    for &(op, picks) in program {
        // Mostly recent values, which makes long chains.
        let pick = |pick: u8| {
            &values[values.len() - 1 - usize::from(if pick < 128 { pick % 2 } else { pick }) % values.len()]
        };
        let ([a, b, c], variable) = (picks.map(pick), &variables[usize::from(picks[2]) % variables.len()]);
        let value = match op {
            0 | 1 => variable.value(),
            2 | 3 => variable.assign(a).map(|()| b.clone())?,
            4 => variable.update(|old| old * 0.5 + a).map(|()| b.clone())?,
            5 => (outputs.push(a.clone()), b.clone()).1,
            6 => (outputs.push(a.greater(b)), c.clone()).1,
            7 => a + b,
            8 => a - b,
            9 => (a * b).tanh(),
            10 => a / (b.abs() + 1.0),
            11 => a.relu(),
            12 => a.maximum(b) * 0.5,
            13 => a.greater(b).select(c, a),
            14 => a.matmul(b) * 0.125,
            15 => a.matmul(&variable.value().t()) + b.slice(0),
            16 => (a.t().matmul(b) + c.slice(-1)).relu().sqrt(),
            17 => a.t(),
            18 => a.flip(0).flatten().flip(0).reshape(a.shape()),
            19 => a - (a * b).mean_keep_dims(usize::from(picks[2] % 2)),
            20 => a.slice((.., ..1)).broadcast_to(a.shape()),
            21 => a * b.square().sum(..).clip(0.5, 1.5),
            22 => a.softmax(-1),
            23 => a.gather(&b.argmax(-1), 0),
            24 => Tensor::concat([a.slice(1..), b.slice(..1)], 0)?,
            25 => (a.cast(DType::I32) % 3).cast(DType::F32) + Tensor::eye(a.dim(0), a.device()),
            _ => a.ones_like() * 3.0 - 2.0,
        };
        values.push(value);
    }
    outputs.extend(values.pop());
    Ok(outputs)
}

fn assert_replay_equals_eager(program: &[Instruction], side: usize, device: &Device) {
    let matrix = |seed| Host::floats(&[side, side], seed).on(device);
    let [eager, replayed] = [(); 2].map(|()| [1, 2, 3].map(|seed| Variable::new(&matrix(seed)).unwrap()));
    let replayer = Replayer::default();
    for call in 0..5 {
        if call == 4 {
            [&eager, &replayed].iter().for_each(|variables| variables[0].assign(&matrix(9)).unwrap());
        }
        let x = matrix(10 + call);
        let mut want = run(program, &x, &eager).unwrap();
        let mut got = replayer.call(&[&x], |x| run(program, x[0], &replayed)).unwrap();
        want.extend(eager.iter().map(Variable::value));
        got.extend(replayed.iter().map(Variable::value));
        assert!(
            got.iter().map(bits).eq(want.iter().map(bits)),
            "call {call} on {device} {}",
            replayer.explain()
        );
    }
    assert!(replayer.explain().starts_with("replays"));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn replay_equals_eager(
        program in prop::collection::vec((0..27u8, any::<[u8; 3]>()), 1..40),
        side in prop::sample::select(&[1, 2, 5, 17, 33, 70][..]),
        level: prop::sample::Index,
    ) {
        assert_replay_equals_eager(&program, side, &level.get(&DEVICES)[1]);
    }

    #[test]
    fn long_chains_are_split_to_fit(program in prop::collection::vec((7..14u8, any::<[u8; 3]>()), 60..150)) {
        assert_replay_equals_eager(&program, 9, &DEVICES[0][0]);
    }
}
