use quadrel_core_tensor::{Error, Result};
use quadrel_train::options;

use super::{Callback, Run};

options! {
    /// Validates with the moving averages of the weights, which the optimizer must keep.
    SwapEMAWeights() {
        /// Whether later callbacks see the averages too, at the end of each epoch.
        swap_on_epoch: bool = false,
    }
}

impl Callback for SwapEMAWeights {
    fn on_train_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        let missing = || Error::argument("use_ema", "true on the optimizer, for `SwapEMAWeights`", false);
        run.optimizer().uses_ema().then_some(()).ok_or_else(missing)
    }

    fn on_epoch_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        run.swap_in_averages(false)
    }

    fn on_test_begin(&mut self, run: &mut Run<'_>) -> Result<()> {
        run.swap_in_averages(true)
    }

    fn on_test_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        run.swap_in_averages(false)
    }

    fn on_epoch_end(&mut self, run: &mut Run<'_>) -> Result<()> {
        run.swap_in_averages(self.swap_on_epoch)
    }
}
