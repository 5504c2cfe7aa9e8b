//! Kernels of eight bits, as Keras has them: whole numbers from -127 to 127, to be divided by a scale for each output.

use quadrel_core_tensor::{DType, Result, Shape, Tensor, Variable, traced, with_factors};

use crate::config::{Value, unexpected};
use crate::{Call, Config, Init, Weight};

const LARGEST_CODE: f32 = 127.0;
const EPSILON: f32 = 1e-7;

/// Which of a kernel's elements share a scale, and how the scales are kept.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Scaling {
    /// The axes along which a scale is shared.
    pub shared: Vec<usize>,
    /// The other axes, in the order that the scales have them.
    pub own: Vec<usize>,
    /// That of the scales, which may have further axes of length 1.
    pub shape: Shape,
}

impl Scaling {
    /// For a kernel of this rank whose first axes are summed over.
    pub fn of_outputs(summed: usize, rank: usize, shape: Shape) -> Self {
        Self { shared: (0..summed).collect(), own: (summed..rank).collect(), shape }
    }

    /// The codes and the scales of a kernel.
    pub fn encode(&self, kernel: &Tensor) -> Result<[Variable; 2]> {
        // Traced, so that no copy of the kernel is made on the way.
        let encode = traced(|[kernel]| {
            let scales = scales_of(kernel, &self.shared);
            let kept = scales.transpose(&[&self.shared[..], &self.own].concat()[..]).reshape(&self.shape[..]);
            Ok([(kernel * scales).round().cast(DType::I8), kept])
        });
        let [codes, scales] = encode.call([kernel])?;
        Ok([Variable::new(&codes)?, Variable::new(&scales)?])
    }

    /// The scales, such that they broadcast to the kernel.
    fn beside(&self, kernel: &Tensor, scales: &Tensor) -> Tensor {
        let order = [&self.shared[..], &self.own].concat();
        let lengths =
            order.iter().map(|axis| if self.shared.contains(axis) { 1 } else { kernel.shape()[*axis] });
        let mut back: Vec<_> = (0..order.len()).collect();
        back.sort_by_key(|&axis| order[axis]);
        scales.reshape(lengths).transpose(&back[..])
    }
}

fn scales_of(values: &Tensor, axes: &[usize]) -> Tensor {
    LARGEST_CODE / (values.stop_gradient().abs().max_keep_dims(axes) + EPSILON)
}

/// The value of a weight that may be quantized.
pub(crate) struct Kernel {
    values: Tensor,
    /// They broadcast to the values.
    scales: Option<Tensor>,
}

impl Kernel {
    pub fn of(weight: &Weight, variable: &Variable) -> Self {
        let values = variable.value();
        let scales = weight.cell.scaling.get().zip(weight.scales().and_then(Weight::variable));
        Self { scales: scales.map(|(scaling, scales)| scaling.beside(&values, &scales.value())), values }
    }

    pub fn floats(self) -> Tensor {
        match self.scales {
            Some(scales) => self.values.cast(DType::F32) / scales,
            None => self.values,
        }
    }

    /// Some of its rows, as floats.
    pub fn rows(self, indices: &Tensor) -> Tensor {
        Self { values: self.values.gather(indices, 0), scales: self.scales.map(|it| it.gather(indices, 0)) }
            .floats()
    }

    /// `x` times it, as a matrix of this shape.
    pub fn right_of(self, x: &Tensor, shape: [usize; 2]) -> Tensor {
        let matrix = |kernel: &Tensor| {
            if kernel.shape()[..] == shape { kernel.clone() } else { kernel.reshape(shape) }
        };
        let product = |x: &Tensor, kernel: &Tensor| x.matmul(&matrix(kernel));
        match &self.scales {
            Some(scales) => {
                let (sums, own) = self.product_of_codes(x, &[x.rank() - 1], product);
                sums / (own * scales.flatten())
            }
            None => product(x, &self.values),
        }
    }

    /// `einsum(equation, x, self)`, which sums over these axes of `x`.
    pub fn einsum(self, equation: &str, x: &Tensor, summed: &[usize]) -> Result<Tensor> {
        let product = |x: &Tensor, kernel: &Tensor| Tensor::einsum(equation, [x, kernel]);
        let Some(scales) = &self.scales else { return product(x, &self.values) };
        let (sums, own) = self.product_of_codes(x, summed, product);
        Ok(sums? / with_factors(DType::F32, || product(&own, scales))?)
    }

    /// Quantizes `x` too, and gives the product and the scales of `x`. Its gradient passes the rounding by.
    fn product_of_codes<T>(
        &self,
        x: &Tensor,
        summed: &[usize],
        product: impl Fn(&Tensor, &Tensor) -> T,
    ) -> (T, Tensor) {
        let scales = scales_of(x, summed);
        let scaled = x * &scales;
        let codes = scaled.round().custom_gradient([&scaled], |dy| [dy.clone()]);
        (with_factors(DType::I8, || product(&codes, &self.values.cast(DType::F32))), scales)
    }
}

impl Call<'_> {
    /// Like [`weight`](Self::weight), for one that `quantize` applies to.
    pub(crate) fn kernel(
        &self,
        weight: &Weight,
        shape: Shape,
        (init, fans): (Init, Option<[f32; 2]>),
        scaling: Scaling,
    ) -> Result<Kernel> {
        let first = weight.cell.scaling.get_or_init(|| scaling.clone());
        if self.expects_codes() {
            weight.reserve_codes(&shape, &first.shape, self.device());
        }
        let kernel = Kernel::of(weight, self.variable_with_fans(weight, shape, init, fans)?);
        // A layer that it is tied to may sum over other axes.
        Ok(if first.shared == scaling.shared {
            kernel
        } else {
            Kernel { values: kernel.floats(), scales: None }
        })
    }
}

/// Takes Keras's `quantization_config` out, if it is the default for int8.
pub fn take_quantization_config(config: &mut Config<'_>) -> Result<()> {
    let Some(value) = config.take::<Value>("quantization_config")? else { return Ok(()) };
    let inputs = &value["config"]["activation_quantizer"];
    let is_default = value["class_name"] == "Int8QuantizationConfig"
        && value["config"]["weight_quantizer"].is_null()
        && inputs["class_name"] == "AbsMaxQuantizer"
        && inputs["config"]["value_range"][1].as_f64() == Some(LARGEST_CODE.into())
        && inputs["config"]["epsilon"].as_f64().is_some_and(|epsilon| epsilon as f32 == EPSILON);
    is_default
        .then_some(())
        .ok_or_else(|| unexpected("quantization_config", "int8 with its default quantizers", &value))
}
