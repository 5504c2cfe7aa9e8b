//! Runs the shared test programs on wgpu, over drivers and options.

use std::path::Path;

use crate::{Result, cargo, succeed};

/// The one software driver that shares no code with Mesa, where Debian's `chromium` puts it.
const SWIFTSHADER: &str = "/usr/lib/chromium/vk_swiftshader_icd.json";

const PROGRAMS: [&str; 7] = ["gpu", "ops", "api", "lifecycle", "layers", "training", "precision"];

/// Values of `QUADREL_TEST_GPU`. Poison can only expose more, so few go without it.
const OPTIONS: [&str; 7] = [
    "textures",
    "textures,poison",
    "buffers,poison",
    "textures,poison,hardware-kernels",
    "textures,poison,low-limits",
    "buffers,poison,low-limits,hardware-kernels",
    "unpacked",
];

/// Between them these cover each option, each driver and each program.
const SAMPLE: [(bool, &str, &[&str]); 4] = [
    (false, "textures,poison", &PROGRAMS),
    (false, "buffers,poison,low-limits,hardware-kernels", &["gpu", "ops"]),
    (true, "textures,poison,low-limits", &["gpu", "ops", "api", "lifecycle"]),
    (false, "unpacked", &["api"]),
];

pub fn run(full: bool) -> Result {
    let all = [false, true]
        .into_iter()
        .flat_map(|swiftshader| OPTIONS.map(|options| (swiftshader, options, &PROGRAMS[..])));
    for (swiftshader, options, programs) in if full { all.collect() } else { SAMPLE.to_vec() } {
        if swiftshader && !Path::new(SWIFTSHADER).exists() {
            eprintln!("Without {SWIFTSHADER}, `{options}` runs on the usual adapter instead.");
        }
        // The whole workspace has every feature, and shares its build with a plain test run.
        let mut command = cargo();
        command.args(["test", "--workspace"]).args(programs.iter().flat_map(|program| ["--test", program]));
        if swiftshader && Path::new(SWIFTSHADER).exists() {
            command.envs([("WGPU_BACKEND", "vulkan"), ("VK_DRIVER_FILES", SWIFTSHADER)]);
        }
        eprintln!("QUADREL_TEST_GPU={options}");
        succeed(command.env("QUADREL_TEST_GPU", options))?;
    }
    Ok(())
}
