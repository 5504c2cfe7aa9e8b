use quadrel_core_tensor::{Result, Shape, Tensor};

use crate::quantization::Scaling;
use crate::{Call, Cloner, Field, Init, Visitor, Weight};

/// A dense layer from some last axes to several new ones. Its weights have those axes, as in Keras, but it is one
/// plain product.
#[derive(Default)]
pub struct Projection {
    pub kernel: Weight,
    pub bias: Weight,
}

impl Projection {
    /// Replaces this many last `axes` of `x` by `outputs`.
    pub fn apply(
        &self,
        call: &Call<'_>,
        x: &Tensor,
        axes: usize,
        outputs: &[usize],
        bias: bool,
    ) -> Result<Tensor> {
        let (leading, inputs) = x.shape().split_at(x.rank() - axes);
        let [rows, depth, width] = [leading, inputs, outputs].map(|axes| Shape::from(axes).count());
        let (shape, fans) = (Shape::from([inputs, outputs].concat()), [depth as f32, width as f32]);
        let scaling =
            Scaling::of_outputs(axes, shape.rank(), [&vec![1; leading.len()], outputs].concat().into());
        let kernel = call.kernel(&self.kernel, shape, (Init::GlorotUniform, Some(fans)), scaling)?;
        let mut y = kernel.right_of(&x.reshape([rows, depth]), [depth, width]);
        if bias {
            y += call.weight(&self.bias, outputs, Init::Zeros)?.reshape([width]);
        }
        Ok(y.reshape([leading, outputs].concat()))
    }
}

impl Field for Projection {
    fn visit_as(&self, name: &str, visitor: &mut Visitor<'_>) {
        self.kernel.visit_as(&format!("{name}/kernel"), visitor);
        self.bias.visit_as(&format!("{name}/bias"), visitor);
    }

    fn clone_field(&self, cloner: &mut Cloner) -> Self {
        Self { kernel: cloner.weight(&self.kernel), bias: cloner.weight(&self.bias) }
    }
}
