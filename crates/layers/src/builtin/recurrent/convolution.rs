//! What sets a ConvLSTM apart from an LSTM.

use quadrel_core_tensor::{Outputs, Padding, Result, Tensor, Window, infer_specs};

use super::Steps;
use crate::builtin::DataFormat;
use crate::{Config, Configurable, expect};

#[derive(Clone, Configurable)]
pub struct Convolution {
    #[argument]
    pub kernel_size: Vec<usize>,
    #[argument]
    pub strides: Vec<usize>,
    #[argument]
    pub dilation_rate: Vec<usize>,
    #[option]
    pub padding: Padding,
    #[option]
    pub data_format: DataFormat,
}

impl Configurable for Option<Convolution> {
    fn from_config(config: &mut Config<'_>) -> Result<Self> {
        Convolution::from_config(config).map(Some)
    }

    fn to_config(&self, config: &mut Config<'_>) -> Result<()> {
        self.iter().try_for_each(|convolution| convolution.to_config(config))
    }
}

impl Convolution {
    pub fn new(kernel_size: &[usize]) -> Self {
        let ones = vec![1; kernel_size.len()];
        let (padding, data_format) = Default::default();
        Self {
            kernel_size: kernel_size.into(),
            strides: ones.clone(),
            dilation_rate: ones,
            padding,
            data_format,
        }
    }

    pub fn of_input(&self, x: &Tensor, kernel: &Tensor) -> Tensor {
        let window = Window::new().strides(&self.strides).dilation_rate(&self.dilation_rate);
        x.conv(kernel, &window.padding(self.padding))
    }

    pub fn of_state(state: &Tensor, kernel: &Tensor) -> Tensor {
        state.conv(kernel, &Window::new().padding(Padding::Same))
    }

    /// A state of zeros for the sequence `x`.
    pub fn zero_state(&self, x: &Tensor, filters: usize) -> Result<Tensor> {
        let (rank, sizes) = (self.kernel_size.len(), &self.kernel_size);
        expect::floats(
            x,
            rank + 3..=rank + 3,
            format_args!("batch, steps, {rank} spatial axes and channels"),
        )?;
        expect::that(!sizes.contains(&0), "kernel_size", "lengths of at least 1", sizes)?;
        let state = infer_specs(std::slice::from_ref(x.spec()), x.device(), |x| {
            let step = self.move_channels(&x[0].slice((.., 0)), true);
            let kernel = Tensor::zeros([sizes, &[step.dim(-1), filters][..]].concat(), step.device());
            Ok(self.move_channels(&self.of_input(&step, &kernel), false).into())
        })?;
        Ok(Tensor::zeros(&state[0].shape, x.device()))
    }

    /// Calls `run` with the channels last, and gives its results in this layer's format.
    pub fn channels_last(
        &self,
        steps: &Steps,
        run: impl FnOnce(&Steps) -> Result<Outputs>,
    ) -> Result<Outputs> {
        let states = steps.states.iter().map(|state| self.move_channels(state, true)).collect();
        let outputs = run(&Steps { x: self.move_channels(&steps.x, true), states, ..steps.clone() })?;
        Ok(outputs.iter().map(|output| self.move_channels(output, false)).collect())
    }

    fn move_channels(&self, x: &Tensor, to_end: bool) -> Tensor {
        if self.data_format == DataFormat::ChannelsLast {
            return x.clone();
        }
        let mut order: Vec<_> = (0..x.rank()).collect();
        let image = &mut order[x.rank().saturating_sub(self.kernel_size.len() + 1)..];
        if to_end {
            image.rotate_left(1)
        } else {
            image.rotate_right(1)
        }
        x.transpose(&order[..])
    }
}
