//! Chooses the default device. No lower crate knows that there is one.

use std::sync::{Arc, LazyLock};
use std::{env, fmt};

use quadrel_graph::{Buffer, Graph, Plan};

use crate::{Backend, Device, Error, Result, Spec};

const VARIABLE: &str = "QUADREL_BACKEND";

/// The device that the functions of the prelude use.
///
/// With one backend built in, it is that one. With both, it is a hardware GPU if there is one, and else the CPU.
/// `QUADREL_BACKEND=cpu` or `wgpu` overrides that. If the choice cannot be had, everything on this device fails
/// with an [`Error::NoDevice`] that says why.
pub fn default_device() -> &'static Device {
    static DEVICE: LazyLock<Device> =
        LazyLock::new(|| choose().unwrap_or_else(|error| Device::new(Absent(error))));
    &DEVICE
}

fn choose() -> Result<Device> {
    let wish = env::var_os(VARIABLE).unwrap_or_default().to_string_lossy().trim().to_lowercase();
    #[cfg(feature = "wgpu")]
    {
        use crate::gpu::{Options, Wgpu};
        if wish == "wgpu" || (wish.is_empty() && !cfg!(feature = "cpu")) {
            return Wgpu::open(Options::default()).map(Device::new);
        }
        if wish.is_empty()
            && let Some(adapter) =
                Wgpu::adapters().iter().find(|adapter| Wgpu::is_hardware(&adapter.get_info()))
            && let Ok(gpu) = Wgpu::on(adapter, Options::default())
        {
            return Ok(Device::new(gpu));
        }
    }
    let reason = match &*wish {
        #[cfg(feature = "cpu")]
        "" | "cpu" => return Ok(Device::new(crate::Cpu::default())),
        name if ["cpu", "wgpu"].contains(&name) => {
            format!("{VARIABLE} is `{name}`, but quadrel was built without that feature")
        }
        name if !name.is_empty() => format!("{VARIABLE} is {name:?}, but must be `cpu` or `wgpu`"),
        _ => "quadrel was built with neither its `cpu` nor its `wgpu` feature".into(),
    };
    Err(Error::NoDevice { reason })
}

/// Stands in for a backend that could not be opened, so that the reason comes back as an error.
struct Absent(Error);

impl fmt::Display for Absent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Backend for Absent {
    fn upload(&self, _: &Spec, _: &[u8]) -> Result<Buffer> {
        Err(self.0.clone())
    }

    fn download(&self, _: &Buffer, _: &mut dyn FnMut(&[u8])) -> Result<()> {
        Err(self.0.clone())
    }

    fn compile(&self, _: &Graph) -> Result<Arc<dyn Plan>> {
        Err(self.0.clone())
    }
}
