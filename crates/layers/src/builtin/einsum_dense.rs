use std::collections::BTreeMap;
use std::iter::repeat_n;

use quadrel_core_tensor::{Error, Outputs, Result, Shape};

use super::Activation;
use crate::quantization::Scaling;
use crate::{Call, Forward, Init, Module, Options, PartialShape, Weight, expect};

/// `activation(einsum(equation, x, kernel) + bias)`: `EinsumDense::new("abc,cde->abde", [None, Some(8), Some(64)])`.
///
/// `output_shape` has a length for each letter of the output but the batch axis, or `None` where the input gives it.
/// The input and the output may both start or both end with `...`.
#[derive(Module, Options)]
pub struct EinsumDense {
    #[argument(into)]
    equation: String,
    #[argument(into)]
    output_shape: PartialShape,
    /// The function applied to the result.
    #[option]
    activation: Activation,
    /// The letters of the output along which the bias varies. Without them there is no bias.
    #[option(into)]
    bias_axes: Option<String>,
    #[option(weight)]
    kernel: Weight,
    #[option(weight)]
    bias: Weight,
}

/// The letters of an equation, and the numbers of axes that `...` stands for before and after them.
struct Letters<'a> {
    input: &'a str,
    kernel: &'a str,
    output: &'a str,
    elided: [usize; 2],
}

impl<'a> Letters<'a> {
    /// For an input of this rank.
    fn of(equation: &'a str, rank: usize) -> Option<Self> {
        let (operands, output) = equation.split_once("->")?;
        let (input, kernel) = operands.split_once(',')?;
        let both = |strip: fn(&'a str, &'static str) -> Option<&'a str>| {
            strip(input, "...").zip(strip(output, "..."))
        };
        let (input, output, elided) = match (both(str::strip_prefix), both(str::strip_suffix)) {
            (Some((input, output)), _) => (input, output, [rank.checked_sub(input.len())?, 0]),
            (_, Some((input, output))) => (input, output, [0, rank.checked_sub(input.len())?]),
            _ => (Some(input).filter(|input| input.len() == rank)?, output, [0, 0]),
        };
        let is_word =
            |word: &&str| !word.is_empty() && word.bytes().all(|letter| letter.is_ascii_alphabetic());
        let has_source = |letter| input.contains(letter) || kernel.contains(letter);
        let valid = [input, kernel, output].iter().all(is_word) && output.chars().all(has_source);
        valid.then_some(Self { input, kernel, output, elided })
    }

    /// The positions of the letters that the output lacks.
    fn summed(&self, word: &str) -> impl Iterator<Item = usize> {
        word.match_indices(|letter| !self.output.contains(letter)).map(|(axis, _)| axis)
    }

    /// Keras keeps a kernel's scales so that they broadcast to the output.
    fn scaling(&self, lengths: &BTreeMap<char, usize>) -> Scaling {
        let own =
            self.output.chars().map(|letter| if self.kernel.contains(letter) { lengths[&letter] } else { 1 });
        Scaling {
            shared: self.summed(self.kernel).collect(),
            own: self.output.chars().filter_map(|letter| self.kernel.find(letter)).collect(),
            shape: repeat_n(1, self.elided[0]).chain(own).chain(repeat_n(1, self.elided[1])).collect(),
        }
    }

    /// The length of each letter of the input and the output, if `output_shape` agrees with the input.
    fn lengths(&self, input: &Shape, output_shape: &PartialShape) -> Option<BTreeMap<char, usize>> {
        let mut lengths: BTreeMap<_, _> =
            self.input.chars().zip(input[self.elided[0]..].iter().copied()).collect();
        let batch = (self.elided[0] == 0).then_some(Some(input[0]));
        let given: Vec<_> = batch.into_iter().chain(output_shape.iter().copied()).collect();
        if given.len() != self.output.len() || output_shape.contains(&Some(0)) {
            return None;
        }
        for (letter, given) in self.output.chars().zip(given) {
            let len = given.or(lengths.get(&letter).copied())?;
            (*lengths.entry(letter).or_insert(len) == len).then_some(())?;
        }
        Some(lengths)
    }
}

impl Forward for EinsumDense {
    fn forward(&self, call: &mut Call<'_>) -> Result<Outputs> {
        let [x] = call.inputs()?;
        expect::floats(x, 1.., "batch, ...")?;
        let wrong_equation = || {
            let wanted = format_args!("one like \"ab,bc->ac\" that names the axes of {}", x.spec());
            Error::argument("equation", wanted, format_args!("{:?}", self.equation))
        };
        let letters = Letters::of(&self.equation, x.rank()).ok_or_else(wrong_equation)?;
        let lengths = letters.lengths(x.shape(), &self.output_shape).ok_or_else(|| {
            let wanted =
                format_args!("the lengths of a sample of {:?} for the input {}", self.equation, x.spec());
            Error::argument("output_shape", wanted, format_args!("{:?}", &self.output_shape[..]))
        })?;

        let shape: Option<Shape> =
            letters.kernel.chars().map(|letter| lengths.get(&letter).copied()).collect();
        let shape = shape.ok_or_else(wrong_equation)?;
        let fan = |outputs: bool| {
            let own = letters.kernel.chars().filter(|&letter| letters.output.contains(letter) == outputs);
            own.map(|letter| lengths[&letter] as f32).product()
        };
        let init = (Init::GlorotUniform, Some([fan(false), fan(true)]));
        let kernel = call.kernel(&self.kernel, shape, init, letters.scaling(&lengths))?;
        let summed: Vec<_> = letters.summed(letters.input).map(|axis| letters.elided[0] + axis).collect();
        let mut y = kernel.einsum(&self.equation, x, &summed)?;

        if let Some(axes) = &self.bias_axes {
            let known = !axes.is_empty() && axes.chars().all(|letter| letters.output.contains(letter));
            expect::that(known, "bias_axes", format_args!("letters of {:?}", letters.output), axes)?;
            let spanned = letters.output.chars().skip_while(|&letter| !axes.contains(letter));
            let shape = spanned.map(|letter| if axes.contains(letter) { lengths[&letter] } else { 1 });
            y += call.weight(
                &self.bias,
                shape.chain(vec![1; letters.elided[1]]).collect::<Shape>(),
                Init::Zeros,
            )?;
        }
        Ok(self.activation.try_apply(&y)?.into())
    }
}
